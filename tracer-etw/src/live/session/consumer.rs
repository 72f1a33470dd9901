//! One run of a session, and the thread on which ETW calls back.

use std::io;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrisetw::native::EvntraceNativeError;
use ferrisetw::provider::{EventFilter, Provider as EtwProvider};
use ferrisetw::trace::{
    DumpFileLoggingMode, DumpFileParams, LoggingMode, TraceError, TraceProperties, TraceTrait,
    UserTrace,
};
use ferrisetw::{EventRecord, SchemaLocator};
use tracer_core::model::{Clock, Pid};
use windows_sys::Win32::Foundation::{
    ERROR_ALREADY_EXISTS, ERROR_INVALID_HANDLE, ERROR_INVALID_NAME,
};
use windows_sys::Win32::System::Diagnostics::Etw::{EVENT_HEADER_FLAG_32_BIT_HEADER, EVENT_RECORD};

use super::control;
use crate::event::{Event, Malformed, PointerSize, Provider, RawEvent};
use crate::filetime;
use crate::live::clock::clock;

/// With the default of 32 KiB, a busy node loses half of its events.
const BUFFER_KIB: u32 = 256;
const MIN_BUFFERS: u32 = 16;
const MAX_BUFFERS: u32 = 128;
const MAX_QUEUED: usize = 65_536;
const RETRIES: usize = 8;

pub struct Queued {
    /// How many events before it found the queue full.
    pub dropped: u64,
    pub event: Result<Event, Malformed>,
}

#[derive(Clone)]
struct Callback {
    queue: SyncSender<Queued>,
    dropped: Arc<AtomicU64>,
    /// ETW counts its wall times on from the session's start, whatever the clock is set to later.
    start: Clock,
}

impl Callback {
    /// It must not wait, nor panic: ferrisetw would end the process.
    fn take(&self, provider: Provider, record: &EventRecord) {
        // SAFETY: in the pinned version, `EventRecord` is a transparent `EVENT_RECORD`.
        let record = unsafe { &*std::ptr::from_ref(record).cast::<EVENT_RECORD>() };
        let header = &record.EventHeader;
        let raw = RawEvent {
            provider,
            id: header.EventDescriptor.Id,
            version: header.EventDescriptor.Version,
            pointer_size: match u32::from(header.Flags) & EVENT_HEADER_FLAG_32_BIT_HEADER {
                0 => PointerSize::Eight,
                _ => PointerSize::Four,
            },
            payload: if record.UserData.is_null() {
                &[]
            } else {
                // SAFETY: ETW keeps that many bytes there until the callback returns.
                unsafe {
                    std::slice::from_raw_parts(record.UserData.cast(), record.UserDataLength.into())
                }
            },
        };
        let Some(body) = raw.decode().transpose() else {
            return;
        };
        let wall = filetime::timestamp(header.TimeStamp as u64).unwrap_or(self.start.wall);
        let event = body.map(|body| Event {
            at: self.start.moment_of(wall),
            pid: Pid(header.ProcessId),
            body,
        });
        let dropped = self.dropped.swap(0, Ordering::Relaxed);
        if self.queue.try_send(Queued { dropped, event }).is_err() {
            self.dropped.fetch_add(dropped + 1, Ordering::Relaxed);
        }
    }
}

pub struct Consumer {
    handle: u64,
    queue: Receiver<Queued>,
    dropped: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl Consumer {
    /// Leaves no session behind if it fails.
    pub fn start(name: &str, capture: Option<&Path>) -> io::Result<Self> {
        let attempt = || Self::try_start(name, capture).inspect_err(|_| drop(control::stop(name)));
        // ferrisetw remembers the address of a consumer that failed to open, and refuses the
        // next one that is allocated there. These take such addresses meanwhile.
        let mut placeholders = Vec::new();
        for _ in 0..RETRIES {
            match attempt() {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    placeholders.extend((0..16_usize).map(Box::new))
                }
                result => return result,
            }
        }
        attempt()
    }

    fn try_start(name: &str, capture: Option<&Path>) -> io::Result<Self> {
        let (sender, queue) = mpsc::sync_channel(MAX_QUEUED);
        let callback = Callback {
            queue: sender,
            dropped: Arc::default(),
            start: clock(),
        };
        let mut builder = UserTrace::new()
            .named(name.to_owned())
            .set_trace_properties(TraceProperties {
                buffer_size: BUFFER_KIB,
                min_buffer: MIN_BUFFERS,
                max_buffer: MAX_BUFFERS,
                // Otherwise an event that podhold has no room for is lost to every other session too.
                log_file_mode: LoggingMode::EVENT_TRACE_REAL_TIME_MODE
                    | LoggingMode::EVENT_TRACE_INDEPENDENT_SESSION_MODE,
                ..TraceProperties::default()
            });
        if let Some(file) = capture {
            builder = builder.set_etl_dump_file(DumpFileParams {
                file_path: file.to_owned(),
                file_logging_mode: DumpFileLoggingMode::EVENT_TRACE_FILE_MODE_SEQUENTIAL,
                max_size: None,
            });
        }
        for provider in Provider::ALL {
            let callback = callback.clone();
            let enabled = EtwProvider::by_guid(provider.guid())
                .level(Provider::LEVEL)
                .any(provider.keywords())
                .add_filter(EventFilter::ByEventIds(provider.ids().to_vec()))
                .add_callback(move |record: &EventRecord, _: &SchemaLocator| {
                    callback.take(provider, record)
                });
            builder = builder.enable(enabled.build());
        }
        let (trace, handle) = builder.start().map_err(as_io_error)?;
        // Its drop would discard the last events, and stop the session by a handle that may be
        // another session's by then.
        let _ = ManuallyDrop::new(trace);
        let mut consumer = Self {
            handle: handle.Value,
            queue,
            dropped: callback.dropped,
            thread: None,
        };
        let process = move || {
            if let Err(error) = UserTrace::process_from_handle(handle) {
                tracing::debug!("the ETW consumer ended: {}", as_io_error(error));
            }
        };
        consumer.thread = Some(thread::Builder::new().name("etw".into()).spawn(process)?);
        Ok(consumer)
    }

    pub fn next(&self, timeout: Duration) -> Result<Queued, RecvTimeoutError> {
        self.queue.recv_timeout(timeout)
    }

    /// How many events have found the queue full since the last one that fitted.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Ordering::Relaxed)
    }

    /// Whether ETW has delivered its last event.
    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        control::close_consumer(self.handle);
    }
}

fn as_io_error(error: TraceError) -> io::Error {
    const WIN32_HRESULT: u32 = 0x8007;
    io::Error::from_raw_os_error(match error {
        TraceError::InvalidTraceName => ERROR_INVALID_NAME,
        TraceError::EtwNativeError(EvntraceNativeError::AlreadyExist) => ERROR_ALREADY_EXISTS,
        TraceError::EtwNativeError(EvntraceNativeError::InvalidHandle) => ERROR_INVALID_HANDLE,
        // Some errors come as they are, and some wrapped in an HRESULT.
        TraceError::EtwNativeError(EvntraceNativeError::IoError(error)) => {
            match error.raw_os_error() {
                Some(code) if code as u32 >> 16 == WIN32_HRESULT => code as u32 & 0xffff,
                _ => return error,
            }
        }
    } as i32)
}
