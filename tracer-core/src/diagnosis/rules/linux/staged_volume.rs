//! The pod has gone, but its volume cannot be unstaged, so no pod can use it on another node.

use super::common::csi_error::DriverCall;
use super::common::csi_unavailable::bring_back;
use super::release::Release;
use super::{blind_spots, held, obstacle, some_of};
use crate::diagnosis::case::{Case, Umount, mount_as_holder};
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, LogWriter, NextStep, Op,
    Phase, ResourceRef, Via,
};
use crate::node::layout::{Area, Place};
use crate::node::mount::Mount;
use crate::node::observation::{FailureKind, LoggedError, PodDirectory, StagedVolume};
use crate::node::state::PodMount;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let findings = case.abandoned_stagings().filter_map(|(staged, place)| {
        let error = case.unstage_error(staged);
        let logged_name = error.and_then(|error| error.subject.volume.as_ref());
        let own_name = match &place.area {
            Area::GlobalMount(name) if !case.uid.is_of_node() => Some(name),
            _ => None,
        };
        let resource = staged
            .csi
            .as_ref()
            .map_or_else(ResourceRef::default, |csi| {
                case.csi_resource(own_name.or(logged_name), csi)
            });
        let place = match &resource.volume {
            Some(name) => Place {
                area: Area::GlobalMount(name.clone()),
                ..place
            },
            None => place,
        };
        let staging = Staging {
            case,
            staged,
            place,
            error,
        };
        let finding = staging
            .finding(earlier)?
            .quotes(error.map(LoggedError::quote));
        let claim = resource.claim.as_ref().map(|claim| {
            format!(
                "it is the volume of the claim {claim}, and no pod on this node has it any more"
            )
        });
        Some(Finding {
            resource: Some(resource),
            phase: Phase::Volumes,
            ..finding.at(&staged.path).evidence(claim)
        })
    });
    findings.collect()
}

struct Staging<'c, 'a> {
    case: &'c Case<'a>,
    staged: &'a StagedVolume,
    place: Place,
    error: Option<&'a LoggedError>,
}

impl Staging<'_, '_> {
    fn finding(&self, earlier: &[Finding]) -> Option<Finding> {
        let seen = self
            .held()
            .or_else(|| self.nested())
            .or_else(|| self.without_driver());
        if let Some(finding) = seen {
            return Some(finding.effect(if self.is_being_unstaged() {
                Effect::Blocks
            } else {
                Effect::Leaks
            }));
        }
        let by_error = self.error.and_then(|error| {
            let found = self
                .mounted_elsewhere()
                .or_else(|| self.device_in_use(error))
                .or_else(|| self.leaked(earlier))?;
            Some(found.effect(self.case.effect_of_error(error)))
        });
        by_error
            .or_else(|| self.no_longer_busy())
            .or_else(|| self.by_driver())
    }

    /// A volume is also staged, with no pod to show for it, just before a pod starts with it.
    fn is_being_unstaged(&self) -> bool {
        let case = self.case;
        let is_starting = |directory: &PodDirectory| !directory.has_run;
        let has_failed = self.error.is_some()
            || case
                .pod
                .calls
                .failure(Op::Umount, &self.staged.path)
                .is_some();
        has_failed
            || (!case.has_log(LogWriter::Kubelet)
                && !case.node.survey.directories.values().any(is_starting))
    }

    fn mount(&self) -> Option<&PodMount<'_>> {
        self.case
            .own_mounts()
            .find(|own| own.mount.point == self.staged.path)
    }

    fn cannot_unstage(&self, cause: Cause, reason: &str, next: NextStep) -> Finding {
        let summary = format!("{} cannot be unstaged: {reason}", self.place.area);
        obstacle(self.case, cause, &self.place, summary, next)
    }

    fn held(&self) -> Option<Finding> {
        let holders =
            Some(self.case.blockers(self.mount()?)).filter(|holders| !holders.is_empty())?;
        Some(held::finding(
            self.case,
            &self.staged.path,
            &self.place,
            holders,
        ))
    }

    fn nested(&self) -> Option<Finding> {
        let own = self.mount()?.mount;
        let child = self.case.node.survey.mounts.children(own).next()?;
        let advice = "unmount that one, and the driver does the rest";
        let next = self.case.unmount(advice, &[child], Umount::Plain);
        let finding = self.cannot_unstage(Cause::NestedMount, "another mount is under it", next);
        Some(
            finding
                .blames(Culprit::at(CulpritKind::Mount, &child.point))
                .evidence([format!("{} is mounted at {}", child.fs_type, child.point)]),
        )
    }

    fn without_driver(&self) -> Option<Finding> {
        let driver = &self
            .staged
            .csi
            .as_ref()
            .filter(|_| self.mount().is_some() || self.error.is_some())?
            .driver;
        let evidence = self.case.node.inspection.missing_drivers.get(driver)?;
        let finding = self.cannot_unstage(
            Cause::CsiUnavailable,
            &format!("its driver {driver} is not running on this node"),
            bring_back(),
        );
        Some(
            finding
                .blames(Culprit::named(CulpritKind::CsiDriver, driver))
                .debounce(Debounce::Transient)
                .evidence([evidence.clone()]),
        )
    }

    /// kubelet does not unstage a volume that is mounted anywhere else in its namespace ([source]).
    ///
    /// [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/volume/util/operationexecutor/operation_generator.go#L855
    fn mounted_elsewhere(&self) -> Option<Finding> {
        let (own, table) = (self.mount()?.mount, &self.case.node.survey.mounts);
        let is_copy = |other: &Mount| table.site(other) == table.site(own);
        let others: Vec<&Mount> = table
            .iter()
            .filter(|other| other.device == own.device && other.root == own.root && !is_copy(other))
            .collect();
        let first = others.first()?;
        let advice = "unmount it there, once you know that nobody needs it";
        let next = self.case.unmount(advice, &[first], Umount::Plain);
        let finding = self
            .cannot_unstage(
                Cause::SecondMount,
                "it is also mounted at another path",
                next,
            )
            .blames(Culprit::at(CulpritKind::Mount, &first.point))
            .holders(
                others
                    .iter()
                    .map(|other| mount_as_holder(other, Via::OtherMount))
                    .collect(),
            )
            .evidence([format!(
                "{} is also mounted at {}",
                own.source,
                some_of(others.iter().map(|other| &other.point))
            )]);
        Some(finding)
    }

    fn device_in_use(&self, error: &LoggedError) -> Option<Finding> {
        let case = self.case;
        let device = case.device_of(self.staged);
        let mut holders = case.device_users(|user| {
            Some(user.device) == device || Some(&user.path) == error.subject.path.as_ref()
        });
        // A driver opens its own devices as it works.
        let driver = self
            .staged
            .csi
            .as_ref()
            .and_then(|csi| case.driver_process(&csi.driver));
        holders.retain(|holder| {
            holder.pid.is_none() || holder.pid != driver.map(|driver| driver.actor.pid)
        });
        let path = holders.first()?.path.clone();
        let finding = Release::of(case, &path, &holders).into_finding(|next| {
            self.cannot_unstage(Cause::Held, &format!("its device {path} is in use"), next)
        });
        let mut users = case.node.inspection.device_users.iter();
        let is_volumes = users.any(|user| user.path == path && Some(user.device) == device);
        let finding = if is_volumes {
            finding
        } else {
            finding.then(NextStep::reads(
                "only kubelet's log says that this is the volume's device, so check that before \
                 you end its holder",
                Command::new("lsblk -o +SERIAL,MOUNTPOINT").arg(&path),
            ))
        };
        Some(finding.holders(holders).evidence([format!(
            "the driver cannot close or detach {path} while it is open"
        )]))
    }

    fn leaked(&self, earlier: &[Finding]) -> Option<Finding> {
        let is_its = |finding: &&Finding| {
            finding.cause == Cause::LeakedMount && finding.path.as_ref() == Some(&self.staged.path)
        };
        earlier.iter().find(is_its).cloned()
    }

    fn no_longer_busy(&self) -> Option<Finding> {
        self.error.filter(|error| error.kind == FailureKind::Busy)?;
        let finding = self.cannot_unstage(
            Cause::BusyUnexplained,
            "it was busy at the last attempt, and nothing holds it now",
            self.case.await_retry(),
        );
        Some(
            finding
                .effect(Effect::Delays)
                .debounce(Debounce::Waiting)
                .evidence(["if its holder has let go, the next attempt succeeds".to_owned()])
                .evidence(blind_spots(self.case)),
        )
    }

    fn by_driver(&self) -> Option<Finding> {
        let call = DriverCall {
            name: "NodeUnstageVolume",
            gate: Gate::Cleanup,
            error: self.error,
            pending: self.case.pending_unstage(self.staged),
        };
        call.finding(
            self.case,
            &format!("{} cannot be unstaged", self.place.area),
            self.staged.csi.as_ref()?,
        )
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    const HOLDER: Pid = Pid(812);

    fn left_staged() -> Scenario {
        Scenario::at(Gate::Cleanup, 20).staged_volume()
    }

    fn failing(kind: FailureKind, message: &str) -> Scenario {
        left_staged().logs(Operation::UnstageVolume, kind, message)
    }

    #[test]
    fn a_process_holds_the_staging_mount_of_a_pod_that_has_gone() {
        let node = failing(FailureKind::Busy, "target is busy").process(HOLDER, "backup");
        let why = node.holds(HOLDER, &staging()).why().is_stuck(Cause::Held);
        assert_eq!((why.0.pods.len(), why.0.node_findings.len()), (0, 1));
        assert_snapshot!(why.blames(CulpritKind::Process, "backup"));
    }

    #[test]
    fn a_process_has_the_device_open() {
        let mut node = failing(FailureKind::Other, "cannot detach").process(HOLDER, "dd");
        let (device, owner) = (node.mount_at(&staging()).device, node.owner(HOLDER));
        node.inspection.device_users.push(DeviceUser {
            device,
            owner,
            path: NodePath::new("/dev/vdb"),
        });
        assert_snapshot!(
            node.why()
                .is_stuck(Cause::Held)
                .blames(CulpritKind::Process, "dd")
        );
    }

    #[test]
    fn it_is_also_mounted_elsewhere() {
        let node = failing(FailureKind::Other, "still mounted by other references");
        let why = node
            .mount(&NodePath::new("/mnt/rescue"), "ext4", "/dev/vdb")
            .why();
        why.is_stuck(Cause::SecondMount)
            .blames(CulpritKind::Mount, "/mnt/rescue");
    }

    #[test]
    fn the_driver_fails_or_is_gone() {
        let node = failing(FailureKind::Other, "the array is offline");
        node.why()
            .is_stuck(Cause::CsiError)
            .blames(CulpritKind::CsiDriver, DRIVER);
        node.without_driver().why().is_stuck(Cause::CsiUnavailable);
    }

    #[test]
    fn a_volume_that_is_staged_for_a_pod_to_come_is_no_fault() {
        left_staged().why().finds(&[]);
    }

    #[test]
    fn kubelet_backs_off_after_the_holder_has_gone() {
        failing(FailureKind::Busy, "target is busy")
            .why()
            .is_waiting(Cause::BusyUnexplained);
    }
}
