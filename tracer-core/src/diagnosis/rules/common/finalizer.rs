//! The node is finished, and a finalizer keeps the object.

use super::some_of;
use crate::diagnosis::case::{Case, kubectl};
use crate::model::{Cause, Debounce, Finding, NextStep, Phase, finalizer_removal};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(finding(case))
}

fn finding(case: &Case) -> Option<Finding> {
    let pod = case
        .api
        .filter(|pod| pod.deletion.is_some() && case.is_finished())?;
    let first = pod.finalizers.first()?;
    let summary = format!(
        "the node is finished; the object is kept by the {} {}",
        if pod.finalizers.len() == 1 {
            "finalizer"
        } else {
            "finalizers"
        },
        some_of(&pod.finalizers),
    );
    let removal = match case.is_windows() {
        // Each version of PowerShell passes quotes to a program in its own way.
        true => kubectl(&case.name(), "edit")?,
        false => kubectl(&case.name(), "patch")?
            .words("--type=json -p")
            .arg(finalizer_removal(first.as_str())),
    };
    let fix = NextStep::new(
        format!(
            "see why the controller of {first} has not removed it; only if that controller is gone for good"
        ),
        removal,
    );
    let finding = Finding::new(Cause::Finalizer, Phase::PodDir, summary, fix)
        // A Job's controller removes its own within moments.
        .debounce(Debounce::Transient)
        .evidence([format!(
            "no process, volume or cgroup of the pod is left; finalizers: {}",
            pod.finalizers
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        )])
        .warning(Some(
            "removing it skips the clean-up that it stands for".to_owned(),
        ));
    Some(finding)
}
