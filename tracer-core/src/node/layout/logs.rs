//! The names that kubelet puts in its log paths. No Kubernetes name has an underscore.

use super::files::{Reader, Subject};
use crate::model::{ContainerId, Name, NodePath, PodName, PodUid};
use crate::node::observation::{Container, ContainerPath, LogDirectory};

pub fn read_log_directories(reader: Reader, pod_logs: &NodePath) -> Vec<LogDirectory> {
    const LOGS: Subject = Subject::Detail("the pods' log directories");
    let read = |name: Vec<u8>| {
        let directory = pod_logs.join(name);
        let (uid, pod) = parse_log_directory(directory.file_name())?;
        Some(LogDirectory {
            uid,
            pod,
            has_container_logs: !reader.list_unless_mounted(LOGS, &directory).is_empty(),
        })
    };
    reader
        .list(LOGS, pod_logs)
        .into_iter()
        .filter_map(read)
        .collect()
}

fn three_parts(text: &[u8]) -> Option<[&[u8]; 3]> {
    let mut parts = text.splitn(3, |byte| *byte == b'_');
    let parts = [parts.next()?, parts.next()?, parts.next()?];
    parts.iter().all(|part| !part.is_empty()).then_some(parts)
}

/// Reads [`<namespace>_<pod>_<uid>`](https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/kubelet/kuberuntime/helpers.go).
pub fn parse_log_directory(directory: &[u8]) -> Option<(PodUid, PodName)> {
    let [namespace, name, uid] = three_parts(directory)?;
    let name = PodName {
        namespace: Name::new(namespace),
        name: Name::new(name),
    };
    Some((PodUid::parse(uid)?, name))
}

/// A link named [`<pod>_<namespace>_<container>-<id>.log`](https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/kubelet/kuberuntime/legacy.go).
#[derive(Debug, PartialEq, Eq)]
pub struct ContainerLog {
    pub container: Name,
    pub id: ContainerId,
}

impl ContainerLog {
    /// The link's name has the container's id, and its target the pod's UID.
    pub fn into_container(self, link: &NodePath, target: &NodePath) -> Option<Container> {
        let (uid, pod) = parse_log_directory(target.ancestors().nth(2)?.file_name())?;
        Some(Container {
            id: self.id,
            uid,
            is_sandbox: false,
            name: Some(self.container),
            pod: Some(pod),
            paths: vec![(ContainerPath::LogLink, link.clone())],
        })
    }

    pub fn parse(link: &[u8]) -> Option<Self> {
        let [_, _, rest] = three_parts(link.strip_suffix(b".log")?)?;
        let dash = rest.iter().rposition(|byte| *byte == b'-')?;
        Some(Self {
            container: Name::new(&rest[..dash]),
            id: ContainerId::parse(&rest[dash + 1..])?,
        })
    }
}
