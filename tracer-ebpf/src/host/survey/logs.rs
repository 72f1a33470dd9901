//! The links that name each container's log by its id.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use tracer_core::model::NodePath;
use tracer_core::node::layout::{ContainerLog, Reader, Roots, Subject};
use tracer_core::node::observation::Container;

use crate::host::fs::NodeFs;

const LINKS: Subject = Subject::Detail("the links to the containers' logs");

pub fn links(fs: &NodeFs, reader: Reader, roots: &Roots) -> Vec<Container> {
    let directory = roots.container_logs();
    let read = |name: Vec<u8>| {
        let (log, link) = (ContainerLog::parse(&name)?, directory.join(&name));
        let target = match fs::read_link(fs.reach(&link)) {
            // It is no link.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return None,
            target => reader.failures.check(LINKS, &link, target)?,
        };
        log.into_container(&link, &NodePath::new(target.as_os_str().as_bytes()))
    };
    reader
        .list(LINKS, &directory)
        .into_iter()
        .filter_map(read)
        .collect()
}
