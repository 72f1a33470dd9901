//! The edge to a file system that is frozen, usually by a snapshot that was never finished.
//! Whoever writes to it waits, and cannot be killed meanwhile.

use tracer_core::model::{Culprit, CulpritKind, Pid, PodUid};
use tracer_core::node::layout::Area;
use tracer_core::node::mount::Device;
use tracer_core::node::state::NodeState;

use super::edge::{Edge, Pace};
use super::waits::Wait;

impl<'a> Edge<'a> {
    pub fn frozen_filesystem(
        node: &NodeState,
        uid: &PodUid,
        waiter: Pid,
        device: Option<Device>,
        pace: Pace<'a>,
    ) -> Self {
        let mounts = node.mounts(uid);
        let mut own = mounts.filter(|it| it.is_own && Some(it.mount.device) == device);
        let (what, culprit) = match own.find(|it| matches!(it.place.area, Area::Volume(_))) {
            Some(own) => (
                format!("the file system of {}", own.place.area),
                Some(Culprit::at(CulpritKind::Filesystem, &own.mount.point)),
            ),
            None => match device.and_then(|device| node.filesystem_culprit(device)) {
                Some(filesystem) => (filesystem.to_string(), Some(filesystem)),
                None => ("a file system".to_owned(), None),
            },
        };
        let waiter = node.process_label(waiter);
        let mut edge = Self::new(Wait::FrozenFilesystem, pace, format!("{what} is frozen"));
        edge.path = culprit.as_ref().and_then(|it| it.path.clone());
        let evidence = format!("{waiter} waits to write to it, and no signal ends that wait");
        let edge = edge.about("frozen").fleeting();
        edge.to(culprit).evidence([evidence])
    }
}
