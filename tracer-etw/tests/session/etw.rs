//! Stand-ins for ETW's six calls. The GNU linker prefers them to the system's.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tracer_etw::synthetic::Logged;
use windows_sys::Win32::Foundation::{
    ERROR_ALREADY_EXISTS, ERROR_INVALID_HANDLE, ERROR_WMI_INSTANCE_NOT_FOUND, SetLastError,
};
use windows_sys::Win32::System::Diagnostics::Etw::{
    ENABLE_TRACE_PARAMETERS, EVENT_FILTER_EVENT_ID, EVENT_RECORD, EVENT_TRACE_CONTROL_STOP,
    EVENT_TRACE_LOGFILEW, EVENT_TRACE_PROPERTIES,
};
use windows_sys::core::GUID;

const SECONDS_BEFORE_1970: u64 = 11_644_473_600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Start,
    /// Of the provider with this index.
    Enable(usize),
    Open,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Enabled {
    pub guid: u128,
    pub level: u8,
    pub keywords: u64,
    pub ids: Vec<u16>,
}

type Delivery = (Vec<Logged>, Sender<()>);

#[derive(Default)]
pub struct Running {
    handle: u64,
    pub buffer_kib: u32,
    pub mode: u32,
    pub providers: Vec<Enabled>,
    pub events_lost: u32,
    pub buffers_lost: u32,
    /// What is delivered only once it is stopped.
    pub unflushed: Vec<Logged>,
    feed: Option<Sender<Delivery>>,
}

struct Reader {
    callback: unsafe extern "system" fn(*mut EVENT_RECORD),
    context: usize,
    feed: Receiver<Delivery>,
}

pub struct Etw {
    pub sessions: BTreeMap<String, Running>,
    /// The step that fails, and its error.
    pub failure: Option<(Step, u32)>,
    /// The consumers that are open, until their thread takes over.
    pub readers: BTreeMap<u64, Option<Box<dyn FnOnce() + Send>>>,
    last_handle: u64,
}

static ETW: Mutex<Etw> = Mutex::new(Etw {
    sessions: BTreeMap::new(),
    failure: None,
    readers: BTreeMap::new(),
    last_handle: 0,
});

pub fn state() -> MutexGuard<'static, Etw> {
    ETW.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns once the session's callback has had them all.
pub fn deliver(name: &str, events: Vec<Logged>) {
    let (done, wait) = mpsc::channel();
    state().sessions[name]
        .feed
        .as_ref()
        .unwrap()
        .send((events, done))
        .unwrap();
    wait.recv().unwrap();
}

impl Etw {
    fn fails(&self, step: Step) -> Option<u32> {
        self.failure
            .filter(|(failing, _)| *failing == step)
            .map(|(_, code)| code)
    }

    pub fn stop(&mut self, name: &str) {
        let session = self.sessions.remove(name).unwrap();
        if let Some(feed) = session.feed {
            let _ = feed.send((session.unflushed, mpsc::channel().0));
        }
        if std::env::var_os(crate::ANNOUNCE_STOPS).is_some() {
            std::io::Write::write_all(
                &mut std::io::stdout(),
                format!("stopped {name}\n").as_bytes(),
            )
            .unwrap();
        }
    }
}

impl Reader {
    fn run(self) {
        let now =
            SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(SECONDS_BEFORE_1970);
        for (events, done) in &self.feed {
            for mut event in events {
                let mut record = EVENT_RECORD {
                    UserData: event.payload.as_mut_ptr().cast(),
                    UserDataLength: event.payload.len() as u16,
                    UserContext: self.context as *mut c_void,
                    ..EVENT_RECORD::default()
                };
                let header = &mut record.EventHeader;
                (header.ProviderId, header.ProcessId) =
                    (GUID::from_u128(event.provider.guid()), event.pid);
                (header.EventDescriptor.Id, header.EventDescriptor.Version) =
                    (event.id, event.version);
                header.TimeStamp = ((now + event.at).as_nanos() / 100) as i64;
                // SAFETY: the record and its payload outlive the call.
                unsafe { (self.callback)(&mut record) };
            }
            let _ = done.send(());
        }
    }
}

/// # Safety
/// It must end in a NUL.
unsafe fn text(start: *const u16) -> String {
    // SAFETY: nothing past the NUL is read.
    let units = (0..)
        .map(|at| unsafe { *start.add(at) })
        .take_while(|unit| *unit != 0);
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

#[unsafe(no_mangle)]
unsafe extern "system" fn StartTraceW(
    handle: &mut u64,
    name: *const u16,
    properties: &EVENT_TRACE_PROPERTIES,
) -> u32 {
    // SAFETY: ETW asks for a name that ends in a NUL.
    let (name, mut etw) = (unsafe { text(name) }, state());
    if let Some(code) = etw
        .fails(Step::Start)
        .or(etw.sessions.get(&name).map(|_| ERROR_ALREADY_EXISTS))
    {
        return code;
    }
    etw.last_handle += 1;
    *handle = etw.last_handle;
    let session = Running {
        handle: *handle,
        buffer_kib: properties.BufferSize,
        mode: properties.LogFileMode,
        ..Running::default()
    };
    etw.sessions.insert(name, session);
    0
}

#[unsafe(no_mangle)]
unsafe extern "system" fn EnableTraceEx2(
    handle: u64,
    guid: &GUID,
    _code: u32,
    level: u8,
    keywords: u64,
    _all: u64,
    _timeout: u32,
    parameters: Option<&ENABLE_TRACE_PARAMETERS>,
) -> u32 {
    let etw = &mut *state();
    let failure = etw.failure;
    let Some(session) = etw
        .sessions
        .values_mut()
        .find(|session| session.handle == handle)
    else {
        return ERROR_INVALID_HANDLE;
    };
    if let Some((_, code)) =
        failure.filter(|(step, _)| *step == Step::Enable(session.providers.len()))
    {
        return code;
    }
    // SAFETY: the one filter that podhold sets is a list of ids, which states its length.
    let ids = parameters
        .filter(|it| it.FilterDescCount == 1)
        .map(|it| unsafe {
            let filter = (*it.EnableFilterDesc).Ptr as *const EVENT_FILTER_EVENT_ID;
            std::slice::from_raw_parts((&raw const (*filter).Events).cast(), (*filter).Count.into())
                .to_vec()
        });
    let high = u64::from(guid.data1) << 32 | u64::from(guid.data2) << 16 | u64::from(guid.data3);
    let guid = u128::from(high) << 64 | u128::from(u64::from_be_bytes(guid.data4));
    session.providers.push(Enabled {
        guid,
        level,
        keywords,
        ids: ids.unwrap_or_default(),
    });
    0
}

#[unsafe(no_mangle)]
unsafe extern "system" fn OpenTraceW(file: &EVENT_TRACE_LOGFILEW) -> u64 {
    let mut etw = state();
    if let Some(code) = etw.fails(Step::Open) {
        drop(etw);
        // SAFETY: it takes any value.
        unsafe { SetLastError(code) };
        return u64::MAX;
    }
    // SAFETY: ferrisetw gives a name that ends in a NUL, and this kind of callback.
    let (name, callback) = unsafe {
        (
            text(file.LoggerName),
            file.Anonymous2.EventRecordCallback.unwrap(),
        )
    };
    let (sender, feed) = mpsc::channel();
    let session = etw.sessions.get_mut(&name).unwrap();
    session.feed = Some(sender);
    let (handle, reader) = (
        session.handle,
        Reader {
            callback,
            context: file.Context as usize,
            feed,
        },
    );
    etw.readers
        .insert(handle, Some(Box::new(move || reader.run())));
    handle
}

#[unsafe(no_mangle)]
unsafe extern "system" fn ProcessTrace(
    handle: &u64,
    _count: u32,
    _start: *const c_void,
    _end: *const c_void,
) -> u32 {
    let reader = state().readers.get_mut(handle).and_then(Option::take);
    reader.map_or(ERROR_INVALID_HANDLE, |run| {
        run();
        0
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn CloseTrace(handle: u64) -> u32 {
    state()
        .readers
        .remove(&handle)
        .map_or(ERROR_INVALID_HANDLE, |_| 0)
}

#[unsafe(no_mangle)]
unsafe extern "system" fn ControlTraceW(
    _handle: u64,
    name: *const u16,
    properties: &mut EVENT_TRACE_PROPERTIES,
    code: u32,
) -> u32 {
    assert!(!name.is_null(), "a handle may be another session's by now");
    // SAFETY: ETW asks for a name that ends in a NUL.
    let (name, mut etw) = (unsafe { text(name) }, state());
    let Some(session) = etw.sessions.get(&name) else {
        return ERROR_WMI_INSTANCE_NOT_FOUND;
    };
    (properties.EventsLost, properties.RealTimeBuffersLost) =
        (session.events_lost, session.buffers_lost);
    properties.Wnode.Anonymous1.HistoricalContext = session.handle;
    if code == EVENT_TRACE_CONTROL_STOP {
        etw.stop(&name);
    }
    0
}
