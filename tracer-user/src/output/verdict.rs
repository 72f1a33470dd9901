//! The text of `why` and of `holders`.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use tracer_core::model::{
    Gap, Holder, Holdings, Phase, Reason, Report, State, Status, Verdict, Via, text,
};

use super::style::{BAD, CAUTION, FAINT, GOOD, PLAIN, STRONG, paint, row};
use super::{finding, holder};

/// With the time at which it is shown.
pub struct Verdicts<'a>(pub &'a Report<Verdict>, pub Timestamp);

pub struct HolderLists<'a>(pub &'a Report<Holdings>, pub Timestamp);

impl Display for Verdicts<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, now) = *self;
        if report.pods.is_empty() {
            let pods = text::count(report.pods_on_node, "pod");
            writeln!(f, "No pod is being torn down. This node has {pods}.")?;
        }
        for (index, verdict) in report.pods.iter().enumerate() {
            if index > 0 && !report.pods[index - 1].findings.is_empty() {
                writeln!(f)?;
            }
            write_verdict(f, verdict, now)?;
        }
        write_gaps(f, &report.gaps)
    }
}

fn write_verdict(f: &mut Formatter<'_>, verdict: &Verdict, now: Timestamp) -> fmt::Result {
    write_status(f, &verdict.status)?;
    let is_blocked = verdict.findings.iter().any(|finding| finding.blocking);
    let remark = match (verdict.status.state, verdict.findings.is_empty()) {
        (State::Running, true) => "; nothing on the node would block its deletion",
        (State::Running, false) if is_blocked => "; if it were deleted now, this would block it:",
        (State::Running, false) => "; nothing would block its deletion, but:",
        (State::TearingDown, true) => "; nothing is in its way",
        _ => "",
    };
    writeln!(f, "{remark}")?;
    let mut previous = None;
    for finding in &verdict.findings {
        let kind = Some((finding.cause, &finding.advice, &finding.warning));
        writeln!(f, "\n  {}", finding::headline(finding))?;
        match kind == previous {
            true => finding::write_briefly(f, finding, now)?,
            false => finding::write_details(f, finding, now)?,
        }
        previous = kind;
    }
    Ok(())
}

/// `shop/web-0  9f00…  stuck for 4m12s, unmounting volumes`, without the line's end.
fn write_status(f: &mut Formatter<'_>, status: &Status) -> fmt::Result {
    let pod = &status.pod;
    match (&pod.name, pod.name_guessed) {
        (Some(_), false) => write!(f, "{}  {}  ", paint(STRONG, pod), pod.uid),
        (Some(_), true) => write!(f, "{} (name guessed)  {}  ", paint(STRONG, pod), pod.uid),
        (None, _) => write!(f, "{}  ", paint(STRONG, pod)),
    }?;
    let (colour, state) = match (status.state, status.reason) {
        (State::Stuck, _) => (BAD, "stuck"),
        (State::Leftover, _) => (BAD, "leftover"),
        (State::TearingDown, _) => (CAUTION, "tearing down"),
        (State::Running, _) => (GOOD, "running"),
        (State::Done, _) => (GOOD, "done"),
        (State::Other(state), _) => (CAUTION, state.as_str()),
    };
    write!(f, "{}", paint(colour, state))?;
    if let Some(elapsed) = status.elapsed {
        write!(f, " for {}", text::age(elapsed.0))?;
    }
    match (status.state, status.reason) {
        (State::Leftover, _) => write!(f, " (its object is gone)")?,
        (_, Some(reason @ (Reason::Completed | Reason::Evicted))) => write!(f, " ({reason})")?,
        _ => {}
    }
    if let Some(phase) = status.phase.filter(|_| status.state != State::Done) {
        write!(f, ", {}", activity(phase))?;
    }
    if status.never_started {
        write!(f, "; it never started")?;
    }
    Ok(())
}

fn activity(phase: Phase) -> &'static str {
    match phase {
        Phase::Containers => "stopping containers",
        Phase::Rootfs => "releasing container root file systems",
        Phase::Sandbox => "stopping the sandbox",
        Phase::Volumes if cfg!(windows) => "removing volumes",
        Phase::Volumes => "unmounting volumes",
        Phase::Cgroup => "removing its cgroup",
        Phase::PodDir => "removing its directory",
        Phase::Other(_) => "in a later release's phase",
    }
}

fn write_gaps(f: &mut Formatter<'_>, gaps: &[Gap]) -> fmt::Result {
    if !gaps.is_empty() {
        writeln!(f)?;
    }
    (gaps.iter()).try_for_each(|gap| writeln!(f, "{}", paint(FAINT, format!("not seen: {gap}"))))
}

impl Display for HolderLists<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, now) = *self;
        if report.pods.is_empty() {
            writeln!(f, "This node has no pod.")?;
        }
        for Holdings { status, holders } in &report.pods {
            write_status(f, status)?;
            writeln!(
                f,
                "{}",
                if holders.is_empty() {
                    "; no holder"
                } else {
                    ""
                }
            )?;
            let is_own = |hold: &&Holder| hold.via == Via::Teardown && hold.pid.is_some();
            let (own, others): (Vec<_>, Vec<_>) = holders.iter().partition(is_own);
            // Blockers come first.
            for holds in holder::by_owner(others) {
                let label = match holds[0].blocking {
                    true => paint(BAD, "blocking"),
                    false => paint(GOOD, "harmless"),
                };
                writeln!(f, "  {label} {}", paint(STRONG, holds[0].who()))?;
                for hold in holds {
                    row(f, "", PLAIN, holder::what(hold, None, now))?;
                }
            }
            write_own_processes(f, &holder::by_owner(own))?;
        }
        write_gaps(f, &report.gaps)
    }
}

/// Each has its root, its program and its libraries there, which only the JSON lists.
fn write_own_processes(f: &mut Formatter<'_>, owners: &[Vec<&Holder>]) -> fmt::Result {
    if owners.is_empty() {
        return Ok(());
    }
    let label = paint(GOOD, "harmless");
    writeln!(
        f,
        "  {label} the pod's own processes, which teardown itself ends"
    )?;
    let name = |holds: &Vec<&Holder>| {
        Some(format!(
            "{} (pid {})",
            holds[0].comm.as_ref()?,
            holds[0].pid?
        ))
    };
    let names: Vec<String> = owners.iter().filter_map(name).collect();
    (names.chunks(4)).try_for_each(|names| row(f, "", PLAIN, names.join(", ")))
}
