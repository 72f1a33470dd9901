//! What `doctor` checks on Windows.

use tracer_core::model::text;
use tracer_core::node::observation::{Kubelet, Plan};
use tracer_etw::live::{self, LocateError};

use super::self_test;
use crate::cli::{DoctorArgs, NodeArgs};
use crate::platform::{LocalNode, kernel_release};
use crate::selfcheck::Check;

const SERVER_2019: u32 = 17763;

/// Returns the node too, if there is one.
pub fn examine(doctor: &DoctorArgs, args: &NodeArgs) -> (Vec<Check>, Option<LocalNode>) {
    let mut checks = vec![
        match live::build() {
            SERVER_2019.. => Check::ok("kernel", kernel_release()),
            _ => Check::limited(
                "kernel",
                format!("{} is older than Server 2019", kernel_release()),
            ),
        },
        match live::enable_debug_privilege() {
            Ok(()) => Check::ok(
                "privilege",
                "may look at every process that is not protected",
            ),
            Err(_) => Check::failed(
                "privilege",
                "podhold sees only your own processes. Run it as an administrator or as SYSTEM",
            ),
        },
    ];
    let tested = self_test::run(doctor.capture.as_deref());
    checks.extend(tested.unwrap_or_else(|error| vec![Check::failed("self-test", error)]));
    let node = LocalNode::locate(args);
    match &node {
        Ok(node) => checks.extend(check_node(node)),
        Err(error) if matches!(error.downcast_ref(), Some(LocateError::NoRoot)) => {
            checks.push(Check::limited("kubelet root", error));
        }
        Err(error) => checks.push(Check::failed("kubelet root", error)),
    }
    (checks, node.ok())
}

fn check_node(node: &LocalNode) -> [Check; 3] {
    let roots = node.roots();
    let places = format!("{}, with pod logs in {}", roots.kubelet, roots.pod_logs);
    let mut scanner = node.scanner();
    let survey = scanner.survey();
    let kubelet = match survey.kubelet {
        Kubelet::Running(pid) => Check::ok("kubelet", format!("runs as pid {pid}")),
        Kubelet::Down => Check::limited("kubelet", "is not running, so no pod is torn down"),
        Kubelet::Unknown => Check::limited("kubelet", "nothing shows that one uses this root"),
    };

    let members = survey
        .processes
        .values()
        .filter(|process| process.actor.cgroup.is_some());
    let members = members.count();
    let mut detail = format!(
        "{} on file for {}, with {}",
        text::count(survey.containers.len(), "container"),
        text::count(survey.directories.len(), "pod"),
        text::count(members, "process"),
    );
    let is_blind = members == 0 && survey.directories.values().any(|pod| pod.has_run);
    if is_blind {
        detail += ". If pods are running, podhold takes them for stopped: pass --runtime-root, --runtime-state or --kubeconfig";
    }
    let gaps = scanner.inspect(&Plan::default()).gaps;
    detail.extend(gaps.iter().map(|gap| format!("\n{}", gap.sentence())));
    let containers = if is_blind || !gaps.is_empty() {
        Check::limited("containers", detail)
    } else {
        Check::ok("containers", detail)
    };
    [Check::ok("kubelet root", places), kubelet, containers]
}
