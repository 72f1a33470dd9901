//! Microsoft-Windows-Kernel-Process, and the kernel logger's list of processes.

use tracer_core::model::{Name, Pid};

use super::raw::RawEvent;
use crate::cursor::Cursor;
use crate::cursor::PointerSize;

const START: u16 = 1;
const STOP: u16 = 2;
const RUNDOWN: u16 = 15;

pub(super) const IDS: &[u16] = &[START, STOP, RUNDOWN];

/// Two times, the exit code, and counters of handles, memory, cycles, I/O and faults.
const STOP_COUNTERS_LEN: usize = 2 * 8 + 3 * 4 + 2 * 8;
const STOP_IO_COUNTERS_LEN: usize = 8 + 5 * 4;

/// The pid is the subject's. A start is logged in the parent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessEvent {
    Started {
        pid: Pid,
        parent: Pid,
        name: Name,
    },
    /// It was there when the processes were listed.
    Listed {
        pid: Pid,
        name: Name,
    },
    /// This name has at most 14 characters.
    Stopped {
        pid: Pid,
        name: Name,
    },
}

pub(super) fn decode(raw: &RawEvent, mut fields: Cursor) -> Option<ProcessEvent> {
    let pid = Pid(fields.u32()?);
    if raw.id == STOP {
        let len = match raw.version {
            0 => STOP_COUNTERS_LEN,
            1 => STOP_COUNTERS_LEN + STOP_IO_COUNTERS_LEN,
            _ => 8 + STOP_COUNTERS_LEN + STOP_IO_COUNTERS_LEN,
        };
        // The exit matters more than the name, which a start or a scan gives better.
        let name = Cursor::at(fields.rest(), len)
            .narrow_text()
            .unwrap_or_default();
        return Some(ProcessEvent::Stopped {
            pid,
            name: Name::new(&*name),
        });
    }
    // A rundown is laid out as the start that is two versions on.
    let version = raw
        .version
        .saturating_add(if raw.id == RUNDOWN { 2 } else { 0 });
    let sequence_number_len = if version >= 3 { 8 } else { 0 };
    fields.take(sequence_number_len + 8)?;
    let parent = Pid(fields.u32()?);
    match version {
        0 => drop(fields.take(4)?),
        1 | 2 => drop(fields.take(2 * 4)?),
        _ => {
            fields.take(sequence_number_len + 4 * 4)?;
            fields.skip_sid()?;
        }
    }
    let name = Name::new(fields.wide_text()?.rsplit('\\').next()?);
    Some(match raw.id {
        START => ProcessEvent::Started { pid, parent, name },
        _ => ProcessEvent::Listed { pid, name },
    })
}

impl ProcessEvent {
    /// From a process record of the kernel logger, which WPR and PerfView add to a capture.
    pub(crate) fn of_kernel_logger(version: u8, size: PointerSize, payload: &[u8]) -> Option<Self> {
        let mut fields = Cursor::new(payload);
        let _key = fields.pointer(size)?;
        let pid = Pid(fields.u32()?);
        let flags_len = match version {
            3 => 0,
            4.. => 4,
            _ => return None,
        };
        fields.take(3 * 4 + size as usize + flags_len)?;
        // The user: a null, or two pointers and a SID.
        if fields.u32()? != 0 {
            fields.take(2 * size as usize - 4)?;
            fields.skip_sid()?;
        }
        let name = Name::new(&*fields.narrow_text()?);
        Some(Self::Listed { pid, name })
    }
}
