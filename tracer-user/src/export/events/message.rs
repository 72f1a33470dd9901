//! What an Event says of a finding. Whoever can read the stuck pod's namespace can read it.

use tracer_core::model::{Culprit, CulpritKind, Finding, Name};

/// How much an Event says.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Detail {
    /// Nothing of the node's or of another namespace's: no pod, path, process or log line.
    #[default]
    ForTenants,
    /// The finding's headline and its next step.
    Full,
}

pub struct Message {
    pub what: String,
    /// It ends in a command, so it is left out if it does not fit.
    pub next: String,
}

impl Message {
    pub fn new(finding: &Finding, namespace: &Name, pod: &Name, detail: Detail) -> Self {
        let error = finding.call.as_ref().and_then(|call| call.error.as_ref());
        let error = error.map_or_else(String::new, |error| format!(", {error}"));
        let (what, next) = match detail {
            Detail::ForTenants => (
                outline(finding, namespace),
                format!(
                    ". An administrator can see the details with: \
                     kubectl podhold why {pod} -n {namespace}"
                ),
            ),
            Detail::Full if finding.next_step.is_empty() => (finding.headline(), String::new()),
            Detail::Full => {
                let (advice, step) = (Name::new(&finding.advice), Name::new(&finding.next_step));
                (finding.headline(), format!(". Fix: {advice}: {step}"))
            }
        };
        Self {
            what: format!("{what} [{}{error}]", finding.cause),
            next,
        }
    }
}

/// Made of typed fields alone. A summary or a quoted error can have anything in it.
fn outline(finding: &Finding, namespace: &Name) -> String {
    let state = match finding.gate {
        Some(gate) => format!("The pod is stuck waiting for {}", gate.awaits()),
        None => "The pod is stuck".to_owned(),
    };
    let culprit = finding.culprit.as_ref();
    match culprit.and_then(|culprit| describe(culprit, namespace)) {
        Some(culprit) => format!("{state}, because of {culprit}"),
        None => state,
    }
}

fn describe(culprit: &Culprit, namespace: &Name) -> Option<String> {
    use CulpritKind::*;
    let unnamed = match (culprit.kind, &culprit.pod) {
        // These are the pod's own, or serve the whole cluster and are named in kubelet's Events too.
        (
            Container | Finalizer | CsiDriver | DraDriver | CniPlugin | Webhook | Kubelet | Runtime
            | ApiServer | Kernel,
            _,
        ) => return Some(Culprit::named(culprit.kind, &culprit.name).to_string()),
        (Process, Some(pod)) if pod.namespace.as_ref() == Some(namespace) && !pod.name_guessed => {
            return Some(format!("a process in pod {pod}"));
        }
        (Process, Some(_)) => "a process in another pod",
        (Process, None) => "a process on the node",
        (File, _) => "a file on the node",
        (Mount, _) => "a mount on the node",
        (Filesystem, _) => "a file system of the node",
        (Device, _) => "a device of the node",
        (Cgroup, _) => "a cgroup",
        (Image, _) => "an image pull",
        (FileServer, _) => "a file server",
        _ => return None,
    };
    Some(unnamed.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn message(culprit: Value, detail: Detail) -> String {
        let finding = json!({
            "cause": "held", "gate": "volumes", "culprit": culprit, "path": "/secret",
            "summary": "secret", "advice": "end secret", "next_step": "kill secret",
            "logged": {"message": "secret"}, "call": {"error": "EBUSY"},
        });
        let finding = serde_json::from_value(finding).unwrap();
        let Message { what, next } =
            Message::new(&finding, &Name::new("shop"), &Name::new("web-0"), detail);
        what + &next
    }

    fn in_pod(kind: &str, name: &str, namespace: &str, pod: &str) -> Value {
        json!({
            "kind": kind, "name": name, "pid": 812, "unit": "secret", "path": "/secret",
            "pod": {"uid": "u2", "namespace": namespace, "name": pod},
        })
    }

    #[test]
    fn a_tenant_reads_nothing_of_the_node_or_of_another_namespace() {
        let foreign =
            |kind, name| message(in_pod(kind, name, "secret", "secret"), Detail::ForTenants);
        assert_eq!(
            foreign("process", "secret"),
            "The pod is stuck waiting for its volumes to be released, because of a process in \
             another pod [held, EBUSY]. An administrator can see the details with: \
             kubectl podhold why web-0 -n shop"
        );
        for kind in [
            "file",
            "mount",
            "filesystem",
            "device",
            "cgroup",
            "image",
            "file_server",
            "new",
        ] {
            assert!(!foreign(kind, "secret").contains("secret"), "{kind}");
        }
        let driver = foreign("csi_driver", "ebs.csi.aws.com");
        assert!(
            driver.contains("the CSI driver ebs.csi.aws.com [held"),
            "{driver}"
        );
    }

    #[test]
    fn a_pod_of_the_same_namespace_is_named_and_the_option_shows_all() {
        let neighbour = in_pod("process", "secret", "shop", "backup");
        let plain = message(neighbour.clone(), Detail::ForTenants);
        assert!(
            plain.contains("in pod shop/backup") && !plain.contains("secret"),
            "{plain}"
        );
        assert!(message(neighbour, Detail::Full).ends_with("Fix: end secret: kill secret"));
    }
}
