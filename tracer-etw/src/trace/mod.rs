//! Turning events into calls with results, and remembering what they leave open.

mod disks;
mod files;
mod opens;
mod processes;

use tracer_core::id::Name;
use tracer_core::layout::{Layer, Roots};
use tracer_core::mount::NamespaceId;
use tracer_core::observation::{Actor, Call, Errno, LossSite, Observation, Op};
use tracer_core::path::NodePath;
use tracer_core::time::{Moment, Span};

pub use self::disks::Disks;
pub use self::files::Files;
pub use self::opens::is_in_the_way;
pub use self::processes::Processes;
use crate::event::{Body, Event};
use crate::spelling::{Aliases, LongNames};

/// The first build on which VHDMP logs opens and closes.
const FIRST_BUILD_WITH_DISK_OPENS: u32 = 18362;

/// The paths whose calls are wanted, and how to spell them.
pub struct Scope {
    pub aliases: Aliases,
    pub names: Box<dyn LongNames>,
    /// With none, every path is wanted. Layers always are.
    pub directories: Option<Vec<NodePath>>,
}

impl Scope {
    /// The directories in which kubelet keeps pods' paths.
    pub fn directories_of(roots: &Roots) -> Vec<NodePath> {
        vec![roots.pods(), roots.pod_logs.clone(), roots.container_logs()]
    }

    pub fn spell(&mut self, text: &str) -> NodePath {
        self.aliases.spell(text, &mut *self.names)
    }

    fn wants(&self, path: &NodePath) -> bool {
        self.directories.as_ref().is_none_or(|directories| {
            directories
                .iter()
                .any(|directory| path.is_within(directory))
                || Layer::of(path).is_some()
        })
    }

    fn wanted(&mut self, text: &str) -> Option<NodePath> {
        Some(self.spell(text)).filter(|path| self.wants(path))
    }
}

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

fn call(op: Op, path: NodePath, span: Span, caller: Actor, error: Option<Errno>) -> Call {
    Call {
        op,
        path,
        target: None,
        is_truncated: false,
        error,
        span,
        caller,
        namespace: NamespaceId::default(),
        opened: None,
    }
}

pub fn is_disk_file(path: &NodePath) -> bool {
    let name = path.file_name();
    name.ends_with(b".vhdx") || name.ends_with(b".vhd")
}
