//! The same thing is mounted again and again, as when a container with bidirectional
//! propagation copies its own mounts back at each start.

use std::collections::HashMap;

use super::{nested_mount, obstacle};
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::EXPLOSION_REPEATS;
use crate::model::{Cause, Command, Culprit, CulpritKind, Finding, NextStep, text};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let groups = nested_mount::intruders(case).into_iter();
    let findings = groups.filter_map(|(top, intruders)| {
        let mut repeats = HashMap::new();
        for intruder in &intruders {
            *repeats
                .entry((intruder.mount.device, &intruder.mount.root))
                .or_insert(0) += 1;
        }
        let most = repeats
            .into_values()
            .max()
            .filter(|most| *most >= EXPLOSION_REPEATS)?;
        let area = &intruders[0].place.area;
        let summary = format!(
            "mounts multiply on {}: it has {} that teardown does not expect",
            case.label(area),
            text::count(intruders.len(), "mount"),
        );
        let fix = NextStep::reads(
            "find the volume with mountPropagation: Bidirectional that contains another of \
             the pod's mounts, and stop its restarts",
            case.describe_pod(),
        );
        let total = case.node.survey.mounts.iter().count();
        let mut finding = obstacle(
            case,
            Cause::MountExplosion,
            intruders[0].place,
            summary,
            fix,
        )
        .blames(Culprit::at(CulpritKind::Mount, &intruders[0].mount.point))
        .at(top)
        .evidence([
            format!(
                "{most} of them are the same directory; kubelet's namespace has {total} \
                 mounts in all"
            ),
            format!(
                "to list them: {}",
                String::from(
                    case.on_node(Command::new("findmnt -R").arg(&intruders[0].mount.point))
                )
            ),
        ])
        .warning(Some(
            "at fs.mount-max (100,000 by default) no container can start on this node".to_owned(),
        ));
        finding.revision = intruders.len().ilog2().into();
        Some(finding)
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn repeated(times: usize) -> Scenario {
        let again = |node: Scenario, _| node.mount(&empty_dir().join("host"), "ext4", "/dev/vda1");
        (0..times).fold(Scenario::at(Gate::Volumes, 20), again)
    }

    #[test]
    fn the_same_directory_is_mounted_again_and_again() {
        let why = repeated(15).why();
        assert_snapshot!(why.finds(&[
            (Cause::MountExplosion, Effect::Blocks),
            (Cause::NestedMount, Effect::Blocks)
        ]));
    }

    #[test]
    fn two_are_a_mistake_and_no_explosion() {
        repeated(2).why().is_stuck(Cause::NestedMount);
    }
}
