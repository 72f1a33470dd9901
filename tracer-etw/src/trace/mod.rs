//! Turning events into calls with results, and remembering what they leave open.

mod call;
mod disks;
mod files;
mod opens;
mod order;
mod processes;
mod scope;

use tracer_core::model::{LossSite, Moment, Name};
use tracer_core::node::observation::Observation;

pub use self::call::is_disk_file;
pub use self::disks::Disks;
pub use self::files::Files;
pub use self::opens::is_in_the_way;
pub use self::order::Reorder;
pub use self::processes::Processes;
pub use self::scope::Scope;
use crate::event::{Body, Event};

/// The first build on which VHDMP logs opens and closes.
const FIRST_BUILD_WITH_DISK_OPENS: u32 = 18362;

pub struct Tracker {
    pub scope: Scope,
    pub processes: Processes,
    pub files: Files,
    pub disks: Disks,
}

impl Tracker {
    /// `build` is that of the traced Windows. The calls of `observer`, podhold's own program,
    /// are left out.
    pub fn new(scope: Scope, build: u32, observer: Name) -> Self {
        Self {
            scope,
            processes: Processes::new(observer),
            files: Files::new(build < FIRST_BUILD_WITH_DISK_OPENS),
            disks: Disks::default(),
        }
    }

    /// Events must come in the order of their times.
    pub fn observe(&mut self, event: &Event, out: &mut Vec<Observation>) {
        let Event { at, pid, body } = event;
        match body {
            Body::File(file) => {
                let caller = || self.processes.caller(*pid);
                self.files.observe(*at, file, caller, &mut self.scope, out);
            }
            Body::Disk(disk) => {
                let caller = self.processes.actor(*pid);
                let call = self.disks.observe(*at, disk, caller, &mut self.scope);
                out.extend(call.map(Observation::Call));
            }
            Body::Process(process) => self.processes.observe(*at, process, out),
        }
    }

    /// Forgets what the lost events may have ended, so that only a scan can name a holder.
    pub fn lose(&mut self, at: Moment, count: u64, site: LossSite, out: &mut Vec<Observation>) {
        self.files.forget(out);
        self.disks = Disks::default();
        out.push(Observation::Lost { at, count, site });
    }
}
