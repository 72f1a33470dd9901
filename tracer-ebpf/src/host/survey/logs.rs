//! What the names of the pods' logs say.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use tracer_core::model::NodePath;
use tracer_core::node::layout::{ContainerLog, Roots, parse_log_directory};
use tracer_core::node::observation::{Container, ContainerPath, LogDirectory};

use crate::host::fs::NodeFs;

pub fn directories(fs: &NodeFs, roots: &Roots) -> Vec<LogDirectory> {
    let directories = fs.list(&roots.pod_logs).into_iter().filter_map(|name| {
        let (uid, pod) = parse_log_directory(&name)?;
        let has_container_logs = !fs.list(&roots.pod_logs.join(name)).is_empty();
        Some(LogDirectory {
            uid,
            pod,
            has_container_logs,
        })
    });
    directories.collect()
}

/// A link's name has the container's id, and its target the pod's UID.
pub fn links(fs: &NodeFs, roots: &Roots) -> Vec<Container> {
    let directory = roots.container_logs();
    let links = fs.list(&directory).into_iter().filter_map(|name| {
        let ContainerLog { container, id } = ContainerLog::parse(&name)?;
        let link = directory.join(name);
        let target = NodePath::new(fs::read_link(fs.reach(&link)).ok()?.as_os_str().as_bytes());
        let (uid, pod) = parse_log_directory(target.ancestors().nth(2)?.file_name())?;
        Some(Container {
            id,
            uid,
            is_sandbox: false,
            name: Some(container),
            pod: Some(pod),
            paths: vec![(ContainerPath::LogLink, link)],
        })
    });
    links.collect()
}
