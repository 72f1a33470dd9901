//! Many pods at once: a summary, and the pods that have one cause and culprit together.

use std::fmt::{self, Formatter};

use jiff::Timestamp;

use super::finding;
use super::status::write_status;
use super::style::{COMMAND, PLAIN, STRONG, paint, row};
use crate::model::{Cause, Culprit, Effect, Finding, State, Verdict, text};

/// A container is its own pod's, so pods whose containers differ in name still go together.
fn blame(finding: &Finding) -> (Cause, Effect, Option<&Culprit>) {
    let is_shared = |culprit: &&Culprit| culprit.kind != crate::model::CulpritKind::Container;
    (
        finding.cause,
        finding.effect,
        finding.culprit.as_ref().filter(is_shared),
    )
}

fn have_same_blame(one: &Verdict, other: &Verdict) -> bool {
    let covers = |one: &Verdict, other: &Verdict| {
        let mut findings = one.findings.iter();
        findings.all(|own| {
            other
                .findings
                .iter()
                .any(|theirs| blame(own) == blame(theirs))
        })
    };
    one.status.state == other.status.state && covers(one, other) && covers(other, one)
}

/// In the order of each group's first pod.
pub fn by_blame(verdicts: &[Verdict]) -> Vec<Vec<&Verdict>> {
    let mut groups: Vec<Vec<&Verdict>> = Vec::new();
    for verdict in verdicts {
        match groups
            .iter_mut()
            .find(|group| have_same_blame(group[0], verdict))
        {
            Some(group) => group.push(verdict),
            None => groups.push(vec![verdict]),
        }
    }
    groups
}

/// `16 pods: 9 stuck (8 held, 1 finalizer), 7 tearing down.`
pub fn summary(verdicts: &[Verdict]) -> String {
    let states = [
        (State::Stuck, "stuck"),
        (State::Leftover, "left over"),
        (State::TearingDown, "tearing down"),
        (State::Running, "running"),
        (State::Done, "done"),
    ];
    let part = |(state, word): (State, &str)| {
        let pods = Vec::from_iter(verdicts.iter().filter(|it| it.status.state == state));
        let blockers = pods
            .iter()
            .filter_map(|pod| pod.findings.iter().find(|it| it.blocking));
        let mut causes = Vec::from_iter(blockers.map(|finding| finding.cause));
        causes.sort();
        let causes = causes
            .chunk_by(PartialEq::eq)
            .map(|same| format!("{} {}", same.len(), same[0]));
        (!pods.is_empty()).then(|| match Vec::from_iter(causes).join(", ").as_str() {
            "" => format!("{} {word}", pods.len()),
            causes => format!("{} {word} ({causes})", pods.len()),
        })
    };
    let parts = Vec::from_iter(states.into_iter().filter_map(part));
    format!(
        "{}: {}.",
        text::count(verdicts.len(), "pod"),
        parts.join(", ")
    )
}

/// A line for each pod, and then each of their findings once.
pub fn write_group(f: &mut Formatter<'_>, group: &[&Verdict], now: Timestamp) -> fmt::Result {
    for verdict in group {
        write_status(f, &verdict.status)?;
        writeln!(f)?;
    }
    let all = || group.iter().flat_map(|verdict| &verdict.findings);
    let mut told = Vec::new();
    for example in &group[0].findings {
        if example.is_only_waiting() || told.contains(&blame(example)) {
            continue;
        }
        told.push(blame(example));
        let (count, pod) = (group.len(), &group[0].status.pod);
        let heading = format!("All {count} have this cause and culprit. As {pod} shows it:");
        writeln!(
            f,
            "\n  {}\n  {}",
            paint(STRONG, heading),
            finding::headline(example)
        )?;
        let mut example = example.clone();
        let (warning, lasting_fix) = (example.warning.take(), example.lasting_fix.take());
        finding::write_details(f, &example, now)?;
        let mut steps = vec![(&example.next_step, &example.step)];
        for other in all().filter(|other| blame(other) == blame(&example)) {
            let is_check = other
                .step
                .as_ref()
                .is_some_and(|it| it.risk == crate::model::Risk::Reads);
            if steps.contains(&(&other.next_step, &other.step))
                || (is_check && other.advice == example.advice)
            {
                continue;
            }
            steps.push((&other.next_step, &other.step));
            if (&other.advice, &other.step) == (&example.advice, &example.step) {
                row(f, "", COMMAND, &other.next_step)?;
            } else {
                finding::write_step(f, other)?;
            }
        }
        if let Some(fix) = lasting_fix {
            row(f, "for good", PLAIN, fix)?;
        }
        if let Some(warning) = warning {
            row(f, "warning", super::style::CAUTION, warning)?;
        }
    }
    Ok(())
}

impl Finding {
    /// The pod waits, and there is nothing more to say.
    pub(super) fn is_only_waiting(&self) -> bool {
        self.cause == Cause::Unknown && !self.blocking
    }
}

#[cfg(test)]
mod tests {
    use crate::model::PodUid;
    use crate::tests::*;
    use crate::wording::Verdicts;

    #[test]
    fn eight_pods_that_one_process_holds_take_at_most_thirty_lines() {
        let holder = Pid(812);
        let node = Scenario::at(Gate::Volumes, 60).process(holder, "backup");
        let mut report = node.holds(holder, &empty_dir()).without_logs().why().0;
        for index in 1..8 {
            let mut other = report.pods[0].clone();
            other.status.pod.uid =
                PodUid::parse(format!("{index:08}-0000-4000-8000-000000000000")).unwrap();
            other.status.pod.name = Some(Name::new(format!("web-{index}")));
            report.pods.push(other);
        }
        let text = Verdicts(&report, wall_ago(0)).to_string();
        assert!(
            text.lines().count() <= 30 && text.matches("kill 812").count() == 1,
            "{text}"
        );
        assert_snapshot!(Answer(report));
    }
}
