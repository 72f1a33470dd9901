//! The names that kubelet puts in its log paths. No Kubernetes name has an underscore.

use crate::model::{ContainerId, Name, PodName, PodUid};

fn three_parts(text: &[u8]) -> Option<[&[u8]; 3]> {
    let mut parts = text.splitn(3, |byte| *byte == b'_');
    let parts = [parts.next()?, parts.next()?, parts.next()?];
    parts.iter().all(|part| !part.is_empty()).then_some(parts)
}

/// Reads `<namespace>_<pod>_<uid>`.
pub fn parse_log_directory(directory: &[u8]) -> Option<(PodUid, PodName)> {
    let [namespace, name, uid] = three_parts(directory)?;
    let name = PodName {
        namespace: Name::new(namespace),
        name: Name::new(name),
    };
    Some((PodUid::parse(uid)?, name))
}

/// A link named `<pod>_<namespace>_<container>-<id>.log`.
#[derive(Debug, PartialEq, Eq)]
pub struct ContainerLog {
    pub container: Name,
    pub id: ContainerId,
}

impl ContainerLog {
    pub fn parse(link: &[u8]) -> Option<Self> {
        let [_, _, rest] = three_parts(link.strip_suffix(b".log")?)?;
        let dash = rest.iter().rposition(|byte| *byte == b'-')?;
        Some(Self {
            container: Name::new(&rest[..dash]),
            id: ContainerId::parse(&rest[dash + 1..])?,
        })
    }
}
