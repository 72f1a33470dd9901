//! Microsoft-Windows-VHDMP.
//!
//! Server 2019 logs only attaches and detaches. Later systems add fields to those without
//! changing their version, so what follows the path is optional.

use std::num::NonZeroU64;

use super::raw::RawEvent;
use super::status::Status;
use crate::cursor::Cursor;

const ATTACHED: u16 = 1;
const DETACHED: u16 = 2;
const ATTACH_FAILED: u16 = 3;
const ATTACH_FAILED_WITHOUT_STATUS: u16 = 4;
const OPENED: u16 = 12;
const OPEN_FAILED: u16 = 13;
const CLOSING: u16 = 14;
const ALSO_ATTACHED: u16 = 17;
const ALSO_DETACHED: u16 = 18;
const ATTACHING: u16 = 25;
const DETACHING: u16 = 26;
const CLOSED: u16 = 30;

pub(super) const IDS: &[u16] = &[
    ATTACHED,
    DETACHED,
    ATTACH_FAILED,
    ATTACH_FAILED_WITHOUT_STATUS,
    OPENED,
    OPEN_FAILED,
    CLOSING,
    ALSO_ATTACHED,
    ALSO_DETACHED,
    ATTACHING,
    DETACHING,
    CLOSED,
];

/// The VM's id, five numbers and two flags.
const OPEN_PARAMETERS_LEN: usize = 16 + 5 * 4 + 2 * 4;

/// The driver's address for a disk. It is logged as zero where it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DiskObject(pub NonZeroU64);

/// The driver's address for one handle to a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandleContext(pub NonZeroU64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskEvent {
    Opened {
        path: Box<str>,
        status: Status,
        handle: Option<HandleContext>,
        disk: Option<DiskObject>,
    },
    Closed {
        handle: Option<HandleContext>,
        disk: Option<DiskObject>,
    },
    Attaching {
        path: Box<str>,
    },
    Attached {
        path: Box<str>,
        status: Status,
    },
    Detaching {
        disk: Option<DiskObject>,
    },
    Detached {
        path: Box<str>,
        disk: Option<DiskObject>,
    },
}

impl DiskEvent {
    pub(super) fn path(&self) -> Option<&str> {
        match self {
            Self::Opened { path, .. }
            | Self::Attaching { path }
            | Self::Attached { path, .. }
            | Self::Detached { path, .. } => Some(path),
            Self::Closed { .. } | Self::Detaching { .. } => None,
        }
    }
}

pub(super) fn decode(raw: &RawEvent, mut fields: Cursor) -> Option<DiskEvent> {
    let address = |fields: &mut Cursor| fields.pointer(raw.pointer_size).and_then(NonZeroU64::new);
    Some(match raw.id {
        OPENED | OPEN_FAILED => {
            let (status, path) = (Status(fields.u32()?), fields.wide_text()?);
            let mut tail = Cursor::at(fields.rest(), OPEN_PARAMETERS_LEN);
            DiskEvent::Opened {
                path,
                status: if raw.id == OPENED {
                    status
                } else {
                    status.as_failure()
                },
                handle: address(&mut tail).map(HandleContext),
                disk: address(&mut tail).map(DiskObject),
            }
        }
        CLOSING | CLOSED => DiskEvent::Closed {
            handle: address(&mut fields).map(HandleContext),
            disk: address(&mut fields).map(DiskObject),
        },
        ATTACHING => DiskEvent::Attaching {
            path: fields.wide_text()?,
        },
        DETACHING => DiskEvent::Detaching {
            disk: address(&mut fields).map(DiskObject),
        },
        DETACHED | ALSO_DETACHED => DiskEvent::Detached {
            path: fields.wide_text()?,
            disk: fields
                .u32()
                .and_then(|_number| address(&mut fields))
                .map(DiskObject),
        },
        _ => DiskEvent::Attached {
            path: fields.wide_text()?,
            status: match raw.id {
                ATTACH_FAILED => Status(fields.u32()?).as_failure(),
                ATTACH_FAILED_WITHOUT_STATUS => Status::UNSUCCESSFUL,
                _ => Status::SUCCESS,
            },
        },
    })
}
