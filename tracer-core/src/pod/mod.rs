//! What is remembered of one pod between looks.

pub mod history;
pub mod standing;
pub mod timeline;

use std::collections::BTreeMap;

use self::history::History;
use self::standing::Standing;
use self::timeline::Timeline;
use crate::id::Name;
use crate::mount::Device;
use crate::path::NodePath;
use crate::time::Moment;
use crate::verdict::Reason;

#[derive(Default)]
pub struct Pod {
    pub timeline: Timeline,
    pub history: History,
    pub standing: Standing,
    /// It has been seen under this node's roots. Process and cgroup events also
    /// come for the pods of other kubelets on the same kernel.
    pub is_local: bool,
    /// The last look found it being torn down.
    pub is_ending: bool,
    /// Its teardown was under way before podhold began.
    pub began_unseen: bool,
    /// Part of its teardown fell between two runs of the daemon.
    pub is_interrupted: bool,
    /// When the last run of the daemon ended. The first look that follows takes it.
    pub restored: Option<Moment>,
    /// When its directory last went.
    pub closed: Option<Moment>,
    /// The first of the latest looks that found nothing left of it.
    pub gone_since: Option<Moment>,
    /// Its teardown's record has been written, though its directory may stay.
    pub is_reported: bool,
    pub reason: Option<Reason>,
    /// The block devices that its volumes have been on, each with its name and mount point.
    pub devices: BTreeMap<Device, (Name, NodePath)>,
    pub last_seen: Moment,
}

impl Pod {
    /// A container has started, so whatever looked like a teardown was a restart.
    pub fn restart(&mut self) {
        if self.timeline.requested().is_none() {
            self.begin_anew();
        }
    }

    /// A static pod comes back under the same UID.
    pub fn begin_anew(&mut self) {
        self.timeline = Timeline::default();
        self.history.forget_failures();
        self.is_ending = false;
        self.began_unseen = false;
        self.is_interrupted = false;
        self.is_reported = false;
        self.reason = None;
    }
}
