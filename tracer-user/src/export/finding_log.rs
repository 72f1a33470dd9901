//! A line in the daemon's own log for each finding, and for its clearing.
//!
//! A cluster's log search still has it when the node has been removed, or where no Event can be made.

use std::collections::HashMap;

use tracer_core::model::Name;
use tracer_core::model::record::{Body, Record};
use tracing::{info, warn};

#[derive(Default)]
pub struct FindingLog {
    /// Whether each open finding blocks, and its culprit. A retry that changes neither gets no line.
    open: HashMap<String, (bool, Option<String>)>,
}

impl FindingLog {
    pub fn observe(&mut self, record: &Record) {
        let Body::Finding(found) = &record.body else {
            return;
        };
        let (finding, pod) = (&found.finding, record.pod.as_ref());
        let culprit = finding.culprit.as_ref().map(ToString::to_string);
        let gist = (finding.blocking, culprit.clone());
        if found.cleared {
            self.open.remove(&found.id);
        } else if self.open.insert(found.id.clone(), gist.clone()) == Some(gist) {
            return;
        }
        // Each value is text, which the logger quotes and escapes.
        macro_rules! line {
            ($level:ident, $event:literal) => {
                $level!(
                    event = $event,
                    node = record.node.as_str(),
                    namespace = pod.and_then(|pod| pod.namespace.as_ref()).map(Name::as_str),
                    pod = pod.and_then(|pod| pod.name.as_ref()).map(Name::as_str),
                    pod_uid = pod.map(|pod| pod.uid.as_str()),
                    cause = finding.cause.as_str(),
                    gate = finding.gate.map(|gate| gate.as_str()),
                    blocking = finding.blocking,
                    culprit,
                    id = found.id,
                    summary = finding.headline(),
                )
            };
        }
        if found.cleared {
            line!(info, "finding_cleared");
        } else if finding.blocking {
            line!(warn, "finding");
        } else {
            line!(info, "finding");
        }
    }
}
