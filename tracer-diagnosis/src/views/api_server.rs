//! What the API server alone can tell of a pod.

use jiff::Timestamp;
use tracer_core::model::{Cause, Name, Verdict};
use tracer_core::node::observation::{ApiEvent, ApiPod, NodeHealth};
use tracer_core::node::state::View;

/// It has no finding if only the node can say.
pub fn by_api_server(mut pod: ApiPod, node: Name, health: NodeHealth, now: Timestamp) -> Verdict {
    let mut node = super::unseen(node, View::ApiServer(health), now);
    // Only the node knows what is left of a static pod, or of one that has finished.
    let uid = pod.mirror_uid.take().unwrap_or(pod.uid);
    (pod.uid, pod.outcome) = (uid.clone(), None);
    node.registry.learn_name(&uid, &pod.name);
    node.api.apply(ApiEvent::Listed(vec![pod]));
    let mut verdict = super::verdict(&node, &uid);
    // Only the node could say at which gate the pod is.
    let findings = verdict.findings.iter_mut();
    for finding in findings.filter(|it| it.cause == Cause::NodeNotReady) {
        (finding.gate, finding.phase) = Default::default();
        (verdict.status.gate, verdict.status.phase) = (None, None);
    }
    verdict
}
