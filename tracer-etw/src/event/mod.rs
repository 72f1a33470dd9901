//! The events that podhold listens to, decoded from their bytes alone.
//!
//! Windows' own decoder needs the providers' manifests, which a laptop does not have.

mod disk;
mod file;
mod process;
mod raw;
mod status;

use tracer_core::model::{Moment, Pid};

pub use self::disk::{DiskEvent, DiskObject, HandleContext};
pub use self::file::{CreateOptions, FileEvent, FileObject, Irp, Removal, Request, ShareAccess};
pub use self::process::ProcessEvent;
pub use self::raw::{Provider, RawEvent};
pub use self::status::Status;
use crate::cursor::Cursor;
pub use crate::cursor::PointerSize;

impl Provider {
    pub const ALL: [Self; 3] = [Self::KernelProcess, Self::Vhdmp, Self::KernelFile];
    /// Informational. VHDMP logs each read and write at the next level.
    pub const LEVEL: u8 = 4;

    pub fn guid(self) -> u128 {
        match self {
            Self::KernelFile => 0xedd08927_9cc4_4e65_b970_c2560fb5c289,
            Self::KernelProcess => 0x22fb2cd6_0e7b_422b_a0c7_2fad1fd0e716,
            Self::Vhdmp => 0xe2816346_87f4_4f85_95c3_0c79409aa89d,
        }
    }

    pub fn of(guid: u128) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.guid() == guid)
    }

    pub fn keywords(self) -> u64 {
        match self {
            // File I/O, operation end, create, delete path and rename path.
            Self::KernelFile => 0xCE0,
            Self::KernelProcess => 0x10,
            Self::Vhdmp => 0x1,
        }
    }

    /// The events that are decoded. Kernel-File's keywords alone let every read through.
    pub fn ids(self) -> &'static [u16] {
        match self {
            Self::KernelFile => file::IDS,
            Self::KernelProcess => process::IDS,
            Self::Vhdmp => disk::IDS,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Moment,
    /// The process in which it was logged.
    pub pid: Pid,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    File(FileEvent),
    Disk(DiskEvent),
    Process(ProcessEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the event is not laid out as its manifest says")]
pub struct Malformed;

impl RawEvent<'_> {
    /// `None` for an event that podhold has no use for.
    pub fn decode(&self) -> Result<Option<Body>, Malformed> {
        if !self.provider.ids().contains(&self.id) {
            return Ok(None);
        }
        let fields = Cursor::new(self.payload);
        let body = match self.provider {
            Provider::KernelFile => file::decode(self, fields).map(Body::File),
            Provider::KernelProcess => process::decode(self, fields).map(Body::Process),
            Provider::Vhdmp => disk::decode(self, fields).map(Body::Disk),
        };
        body.map(Some).ok_or(Malformed)
    }
}

impl Body {
    /// The path in it, as the caller wrote it.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::File(event) => event.path(),
            Self::Disk(event) => event.path(),
            Self::Process(_) => None,
        }
    }
}
