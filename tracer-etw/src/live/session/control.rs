//! What ferrisetw has no call for: a session's counters, its flush, and stopping it by name.

use std::io;
use std::ptr::null;

use windows_sys::Win32::System::Diagnostics::Etw::{
    CONTROLTRACE_HANDLE, CloseTrace, ControlTraceW, EVENT_CONTROL_CODE_CAPTURE_STATE,
    EVENT_TRACE_CONTROL, EVENT_TRACE_CONTROL_FLUSH, EVENT_TRACE_CONTROL_QUERY,
    EVENT_TRACE_CONTROL_STOP, EVENT_TRACE_PROPERTIES, EnableTraceEx2, PROCESSTRACE_HANDLE,
};
use windows_sys::core::GUID;

use crate::event::Provider;
use crate::live::sys::call::{wide, win32_result};

const MAX_NAME_LEN: usize = 1024;

#[repr(C)]
struct Properties {
    fixed: EVENT_TRACE_PROPERTIES,
    name: [u16; MAX_NAME_LEN],
    file: [u16; MAX_NAME_LEN],
}

fn control(name: &str, code: EVENT_TRACE_CONTROL) -> io::Result<EVENT_TRACE_PROPERTIES> {
    let mut properties = Properties {
        fixed: EVENT_TRACE_PROPERTIES::default(),
        name: [0; _],
        file: [0; _],
    };
    properties.fixed.Wnode.BufferSize = size_of::<Properties>() as u32;
    properties.fixed.LoggerNameOffset = std::mem::offset_of!(Properties, name) as u32;
    properties.fixed.LogFileNameOffset = std::mem::offset_of!(Properties, file) as u32;
    let by_name = CONTROLTRACE_HANDLE { Value: 0 };
    // SAFETY: the name ends in a NUL, and the properties state their own size and offsets.
    win32_result(unsafe {
        ControlTraceW(
            by_name,
            wide(name).as_ptr(),
            (&raw mut properties).cast(),
            code,
        )
    })?;
    Ok(properties.fixed)
}

/// A buffer counts as one event, since nothing says how many it held.
fn losses(properties: EVENT_TRACE_PROPERTIES) -> u64 {
    u64::from(properties.EventsLost) + u64::from(properties.RealTimeBuffersLost)
}

/// How much the session has lost since it began.
pub fn query(name: &str) -> io::Result<u64> {
    control(name, EVENT_TRACE_CONTROL_QUERY).map(losses)
}

/// Delivers the events so far. By itself ETW waits for at least a second.
pub fn flush(name: &str) -> io::Result<()> {
    control(name, EVENT_TRACE_CONTROL_FLUSH).map(drop)
}

/// Returns how much the session has lost. Its consumer gets the rest, and then ends.
pub fn stop(name: &str) -> io::Result<u64> {
    control(name, EVENT_TRACE_CONTROL_STOP).map(losses)
}

/// Has the running processes logged, so that a capture names them.
pub fn list_processes(name: &str) -> io::Result<()> {
    let (properties, provider) = (
        control(name, EVENT_TRACE_CONTROL_QUERY)?,
        Provider::KernelProcess,
    );
    // SAFETY: a query leaves the session's handle in that field. The last pointer may be null.
    win32_result(unsafe {
        let session = CONTROLTRACE_HANDLE {
            Value: properties.Wnode.Anonymous1.HistoricalContext,
        };
        let guid = GUID::from_u128(provider.guid());
        EnableTraceEx2(
            session,
            &guid,
            EVENT_CONTROL_CODE_CAPTURE_STATE,
            Provider::LEVEL,
            provider.keywords(),
            0,
            0,
            null(),
        )
    })
}

pub fn close_consumer(handle: u64) {
    // SAFETY: ETW checks the handle.
    unsafe { CloseTrace(PROCESSTRACE_HANDLE { Value: handle }) };
}
