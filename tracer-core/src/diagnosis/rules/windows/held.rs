//! A handle, or a running program, keeps a path from being removed.

use super::steps::{close_handle, release, tell_apart};
use super::{blockers_by_area, is_in_the_way, obstacle, refusals};
use crate::diagnosis::case::{Case, FileHolder, Service};
use crate::model::{AccessMask, Cause, Debounce, Effect, Finding, Risk, Via};
use crate::node::layout::Area;
use crate::node::observation::{Sharing, Usage, is_kubelet, is_node_agent};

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
        let advice = "restart kubelet, which closes the handle and leaves running containers alone";
        let fix = case.restart(Service::Kubelet, Risk::Destroys, advice);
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
        "this matches a kubelet leak that kubernetes#138367 fixes: with two or more subPath \
         mounts it leaves a handle open on a subPath directory"
            .to_owned()
    });
    let last_resort = close_handle(holder).filter(|_| is_leak).map(|close| {
        format!(
            "as a last resort, Sysinternals Handle closes the handle from outside, which can crash \
             kubelet or make it use the wrong file: {}",
            String::from(close)
        )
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
    let finding = match last_resort {
        Some(warning) => finding.warning(Some(warning)),
        None => finding,
    };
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

/// kubelet locks each directory of a subPath while it starts a container: it opens it for
/// GENERIC_READ, and shares only reading ([source]).
///
/// [source]: https://github.com/kubernetes/kubernetes/blob/0f5507ff8c09bee336730e1bcf64aecde80cb86c/pkg/volume/util/subpath/subpath_windows.go
fn is_subpath_leak(held: &FileHolder) -> bool {
    const FILE_GENERIC_READ: AccessMask = AccessMask(0x12_0089);
    let is_like_lock = match held.file.usage {
        Usage::Handle(Some((_, access))) => access == FILE_GENERIC_READ,
        Usage::Handle(None) => held.file.sharing == Sharing::DeniesDelete,
        Usage::Program | Usage::Library => false,
    };
    is_kubelet(&held.file.user.comm)
        && is_like_lock
        && matches!(held.place.area, Area::Volume(_))
        && held.file.path.file_name() != b"vol_data.json"
        && !held.holder.released
}

#[cfg(test)]
mod tests {
    use crate::model::{AccessMask, HandleValue};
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
    fn no_system_process_and_no_unnamed_one_is_ended() {
        for (comm, check) in [
            ("lsass.exe", "tasklist.exe"),
            ("CSRSS.EXE", "tasklist.exe"),
            ("svchost.exe", "tasklist.exe"),
            ("unknown", "tasklist.exe"),
            ("vmwp.exe", "hcsdiag.exe"),
        ] {
            open_in(comm, Sharing::DeniesDelete)
                .is_stuck(Cause::Held)
                .advises(Risk::Reads, check);
        }
    }

    fn in_service(comm: &str, service: &str) -> Answer {
        Scenario::windows_at(Gate::Volumes, 20)
            .process(Pid(812), comm)
            .change_process(Pid(812), |it| it.unit = Some(Name::new(service)))
            .has_handle(Pid(812), Sharing::DeniesDelete)
            .why()
    }

    #[test]
    fn a_service_host_is_named_by_its_service_and_left_running() {
        let why = in_service("svchost.exe", "CryptSvc");
        let why = why.advises(Risk::Reads, "tasklist.exe");
        assert!(why.first().advice.contains("the service CryptSvc"));
    }

    #[test]
    fn docker_is_not_restarted_under_a_running_pod() {
        in_service("dockerd.exe", "docker").advises(Risk::Destroys, "Restart-Service");
        let node = Scenario::windows_at(Gate::Volumes, 20).in_pod(Pid(900), "iis", "Deployment");
        let node = node
            .process(Pid(812), "dockerd.exe")
            .has_handle(Pid(812), Sharing::DeniesDelete);
        let node = node.change_process(Pid(812), |it| it.unit = Some(Name::new("docker")));
        node.why()
            .advises(Risk::Reads, "kubectl -n kube-system describe pod iis");
    }

    fn kubelets_handle(access: u32) -> Answer {
        let usage = Usage::Handle(Some((HandleValue(0x5a4), AccessMask(access))));
        Scenario::windows_at(Gate::Volumes, 20)
            .has_handle(KUBELET, Sharing::DeniesDelete)
            .with(|it| it.inspection.windows.files[0].usage = usage)
            .why()
    }

    #[test]
    fn kubelet_has_leaked_the_lock_of_a_subpath() {
        let why = kubelets_handle(0x12_0089);
        assert_snapshot!(
            why.is_stuck(Cause::Held)
                .advises(Risk::Destroys, "Restart-Service")
        );
    }

    #[test]
    fn another_handle_of_kubelets_is_not_called_that_leak() {
        let why = kubelets_handle(0x12_019f);
        assert!(!why.first().evidence.concat().contains("subPath"));
    }
}
