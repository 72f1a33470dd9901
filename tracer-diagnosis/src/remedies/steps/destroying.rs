//! The steps that destroy. Each is checked against all that it reaches, and is narrowed or withheld.

use tracer_core::model::{Command, Name, NextStep, Pid, Risk};
use tracer_core::node::mount::Mount;
use tracer_core::node::observation::is_unnamed;

use super::services::Service;
use super::{Steps, describe};
use crate::remedies::bystanders::{Bystander, Bystanders};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Umount {
    Plain,
    /// It succeeds although the mount is held. The holder keeps what it has open.
    Lazy,
    /// It also fails the calls that wait for the file system's server.
    Forced,
}

impl<'a> Steps<'_, 'a> {
    pub fn bystanders(&self) -> Bystanders<'a> {
        Bystanders {
            node: self.node,
            uid: self.pod.uid,
        }
    }

    /// `step`, unless it has a bystander. `action` completes "podhold gives no command to".
    pub fn unless(&self, harmed: Option<Bystander>, action: &str, step: NextStep) -> NextStep {
        harmed.map_or(step, |bystander| self.withheld(action, &bystander))
    }

    fn withheld(&self, action: &str, bystander: &Bystander) -> NextStep {
        let look = match bystander {
            Bystander::Pod(pod) => describe(pod),
            Bystander::NodeMount(point) => {
                Some(self.on_node(Command::new("findmnt -o +PROPAGATION").arg(point)))
            }
        };
        NextStep::reads(
            format!(
                "podhold gives no command to {action}, since that would harm {bystander}; ask \
                 whoever owns that, or look at it"
            ),
            look.unwrap_or_else(|| self.podhold("holders")),
        )
    }

    /// Unmounts these, in their order.
    pub fn unmount(&self, advice: &str, mounts: &[&'a Mount], how: Umount) -> NextStep {
        self.try_unmount(advice, mounts, how)
            .unwrap_or_else(|bystander| self.withheld("unmount it", &bystander))
    }

    pub fn try_unmount(
        &self,
        advice: &str,
        mounts: &[&'a Mount],
        how: Umount,
    ) -> Result<NextStep, Bystander> {
        let bystanders = self.bystanders();
        let mut aborted = mounts.iter().filter(|_| how == Umount::Forced);
        if let Some(bystander) = aborted.find_map(|mount| bystanders.of_abort(mount)) {
            return Err(bystander);
        }
        let safe = bystanders.of_umount(mounts, how != Umount::Plain)?;
        // With -c, umount does not look into a mount whose server may hang.
        let umount = Command::new(match how {
            Umount::Plain => "umount -c",
            Umount::Lazy => "umount -c -l",
            Umount::Forced => "umount -c -f -l",
        });
        let points = mounts.iter().map(|mount| &mount.point).chain(safe.copies);
        let mut command = self.on_node(umount.args(points));
        for point in &safe.isolated {
            let isolate = self.on_node(Command::new("mount --make-rslave").arg(point));
            command = isolate.words("&&").run(&command);
        }
        let advice = match safe.isolated[..] {
            [] => advice.to_owned(),
            _ => format!("{advice}; the first command keeps that from reaching others' copies"),
        };
        Ok(NextStep::destroys(advice, command))
    }

    /// `kill` is the command without its pids.
    pub fn end(&self, advice: &str, kill: Command, pids: &[Pid]) -> NextStep {
        let harmed = pids
            .iter()
            .find_map(|pid| self.bystanders().of_process(*pid));
        let step = NextStep::destroys(advice, kill.args(pids.iter().map(Pid::to_string)));
        self.unless(harmed, "end it", step)
    }

    /// Ends a process at once, unless it is the system's or has no name.
    pub fn end_process(&self, advice: &str, pid: Pid, comm: &Name) -> NextStep {
        if self.node.os.is_system_program(comm) || is_unnamed(comm) {
            let advice = "do not end this process, since the node may depend on it; to check again";
            return NextStep::reads(advice, self.podhold("why"));
        }
        self.end(advice, (self.os.command)(self.os.kill), &[pid])
    }

    /// Restarts kubelet, unless it would forget a volume that is still staged. It would then report
    /// the volume as unused, and the disk would be detached under its mount.
    pub fn make_kubelet_forget(&self) -> NextStep {
        let survey = &self.node.survey;
        let mut staged = survey.staged_volumes.iter();
        let is_at_risk =
            |path| survey.mounts.has_point(survey.namespace, path) && !self.node.is_published(path);
        if staged.any(|staged| is_at_risk(&staged.path)) || self.has_failed_disk() {
            let advice = "do not restart kubelet while a volume that no pod accounts for is still \
                          staged, or a disk has failed; read what it has logged";
            return NextStep::reads(advice, self.kubelet_log());
        }
        let advice =
            "restart kubelet, so that it reads the node anew; running containers are left alone";
        self.restart(Service::Kubelet, Risk::Destroys, advice)
    }
}
