//! What podhold has traced of one pod, and remembers from earlier scans.

pub mod calls;
pub mod timeline;

use std::collections::BTreeMap;

use self::calls::CallHistory;
use self::timeline::Timeline;
use crate::model::{Name, NodePath};
use crate::node::mount::Device;

#[derive(Default)]
pub struct PodHistory {
    pub timeline: Timeline,
    pub calls: CallHistory,
    /// Its teardown was under way before podhold began.
    pub began_untraced: bool,
    /// The block devices that its volumes have been on, each with its name and mount point.
    pub devices: BTreeMap<Device, (Name, NodePath)>,
}
