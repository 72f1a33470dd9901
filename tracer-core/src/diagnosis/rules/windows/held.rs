//! A handle, or a running program, keeps a path from being removed.

use super::steps::{close_handle, release, tell_apart};
use super::{blockers_by_area, is_in_the_way, obstacle, refusals};
use crate::diagnosis::case::{Case, FileHolder, Service};
use crate::model::{Cause, Debounce, Effect, Finding, NextStep, Risk, Via};
use crate::node::layout::Area;
use crate::node::observation::{Sharing, Usage, is_node_agent};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let areas = blockers_by_area(case, |held| held.holder.via != Via::DeletedFile);
    areas.iter().map(|holders| finding(case, holders)).collect()
}

fn finding(case: &Case, holders: &[FileHolder]) -> Finding {
    let first @ FileHolder { holder, place, .. } = &holders[0];
    let refusal = refusals(case).find(|refusal| is_in_the_way(&holder.path, refusal));
    let label = case.label(&place.area);
    let is_leak = is_subpath_leak(first);
    let is_rival =
        |other: &FileHolder| other.holder.path == holder.path && other.holder.pid != holder.pid;
    let (summary, fix) = if is_leak {
        let summary = format!("{label} cannot be removed: kubelet itself has a handle open in it");
        let fix = match close_handle(holder) {
            Some(close) => NextStep::destroys(
                "restart kubelet, which leaves running containers alone, or close the handle \
                 with Sysinternals Handle",
                close,
            ),
            None => case.restart(
                Service::Kubelet,
                Risk::Destroys,
                "restart kubelet, which closes the handle and leaves running containers alone",
            ),
        };
        (summary, fix)
    } else if first.file.sharing == Sharing::MayDenyDelete && holders.iter().any(is_rival) {
        (
            format!("{label} cannot be removed"),
            tell_apart(&holder.path),
        )
    } else if holder.released {
        (
            format!("{label} could not be removed"),
            release(case, holder),
        )
    } else {
        (format!("{label} cannot be removed"), release(case, holder))
    };
    let known_leak = is_leak.then(|| {
        "this matches a known kubelet leak: with two or more subPath mounts it leaves a \
         handle open on a subPath directory"
            .to_owned()
    });
    let doubt = match first.file.sharing {
        _ if holder.via != Via::Handle => None,
        Sharing::MayDenyDelete => Some(
            "several handles are open on the file; Windows says that one of them denies \
             deletion, but not which",
        ),
        Sharing::Unknown if refusal.is_none() => {
            Some("its share mode is not known: a handle that shares deletion would not block")
        }
        _ => None,
    };
    // kubelet and the runtime have a directory open for a moment as they empty it.
    let may_pass = holders
        .iter()
        .all(|held| is_node_agent(&held.file.user.comm));
    let finding = obstacle(case, Cause::Held, place, summary, fix)
        .blames(holder.into())
        .at(&holder.path)
        .about(&place.top)
        .debounce(if may_pass {
            Debounce::Transient
        } else {
            Debounce::Brief
        })
        .traced(refusal.map(|(op, _, failure)| failure.as_call(op, case.now())))
        .holders(holders.iter().map(|held| held.holder.clone()).collect())
        .evidence([why_it_blocks(first).to_owned()])
        .evidence(known_leak)
        .evidence(doubt.map(str::to_owned));
    if finding.blocking && holder.released {
        finding.effect(Effect::Delays)
    } else {
        finding
    }
}

fn why_it_blocks(held: &FileHolder) -> &'static str {
    match (held.holder.via, held.file.usage) {
        (Via::RenamedDirectory, _) => "Windows renames no directory in which something is open",
        (_, Usage::Handle(_)) => {
            "Windows deletes no file while a handle that denies deletion is open"
        }
        (_, Usage::Program | Usage::Library) => {
            "Windows deletes no program or library that is loaded"
        }
    }
}

/// kubelet locks each directory of a subPath while it starts a container.
fn is_subpath_leak(held: &FileHolder) -> bool {
    let comm = held.file.user.comm.as_str().to_ascii_lowercase();
    comm.trim_end_matches(".exe") == "kubelet"
        && matches!(held.place.area, Area::Volume(_))
        && !held.holder.released
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn open_in(comm: &str, sharing: Sharing) -> Answer {
        Scenario::windows_at(Gate::Volumes, 20)
            .process(Pid(812), comm)
            .has_handle(Pid(812), sharing)
            .why()
    }

    #[test]
    fn a_handle_denies_deletion() {
        let why = open_in("backup.exe", Sharing::DeniesDelete);
        assert_snapshot!(
            why.is_stuck(Cause::Held)
                .blames(CulpritKind::Process, "backup.exe")
        );
    }

    #[test]
    fn one_that_shares_deletion_is_no_fault() {
        open_in("backup.exe", Sharing::AllowsDelete).is_waiting(Cause::Unknown);
    }

    #[test]
    fn a_system_process_is_never_ended() {
        open_in("lsass.exe", Sharing::DeniesDelete)
            .is_stuck(Cause::Held)
            .advises(Risk::Reads, "tasklist.exe");
    }
}
