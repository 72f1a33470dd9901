//! Session names, and the promise that no session outlives its podhold.
//!
//! A session belongs to the kernel and survives its process. So each name goes with a named
//! event that lives only as long as that process: a session without its event was left behind.

use std::os::windows::io::OwnedHandle;
use std::ptr::null;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use windows_sys::Win32::Foundation::{ERROR_ALREADY_EXISTS, GetLastError};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::Threading::CreateEventW;

use super::control;
use crate::live::sys::call::{owned, wide};

/// A provider serves no more sessions than this.
pub const SLOTS: u8 = 8;

/// A bit for each slot in which this process may have a session.
static IN_USE: AtomicU8 = AtomicU8::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> i32;
}

fn name(number: u8) -> String {
    format!("podhold-{number}")
}

pub struct Slot {
    number: u8,
    pub name: String,
    _claim: OwnedHandle,
}

impl Slot {
    fn try_claim(number: u8) -> Option<Self> {
        let name = name(number);
        let event = wide(format!(r"Global\{name}-etw"));
        // SAFETY: the name ends in a NUL, and the handle is new even if the event is not.
        let (is_taken, claim) = unsafe {
            let claim = CreateEventW(null(), 0, 0, event.as_ptr());
            (GetLastError() == ERROR_ALREADY_EXISTS, owned(claim).ok()?)
        };
        (!is_taken).then(|| Self {
            number,
            name,
            _claim: claim,
        })
    }

    /// The first free slot, whose session is stopped however this process ends short of a kill.
    pub fn claim() -> Option<Self> {
        static HANDLERS: Once = Once::new();
        // SAFETY: both are plain functions that do not unwind.
        HANDLERS.call_once(|| unsafe {
            atexit(stop_own_sessions);
            SetConsoleCtrlHandler(Some(on_console_event), 1);
        });
        let slot = (0..SLOTS).find_map(Self::try_claim)?;
        IN_USE.fetch_or(1 << slot.number, Ordering::SeqCst);
        Some(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        IN_USE.fetch_and(!(1 << self.number), Ordering::SeqCst);
    }
}

/// Stops the sessions of podholds that were killed, and returns their names.
pub fn stop_abandoned_sessions() -> Vec<String> {
    let free = (0..SLOTS).filter_map(Slot::try_claim);
    free.filter(|slot| control::stop(&slot.name).is_ok())
        .map(|slot| slot.name.clone())
        .collect()
}

/// Whether the sessions were stopped because the process ends.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Ordering::SeqCst)
}

/// When `main` returns, other threads end without dropping what they own.
extern "C" fn stop_own_sessions() {
    IS_EXITING.store(true, Ordering::SeqCst);
    let in_use = IN_USE.load(Ordering::SeqCst);
    for number in (0..SLOTS).filter(|number| in_use >> number & 1 == 1) {
        let _ = control::stop(&name(number));
    }
}

/// Leaves the event to the next handler, which may end the process at once.
extern "system" fn on_console_event(event: u32) -> i32 {
    // A service hears of every user's logoff, and goes on.
    if event != windows_sys::Win32::System::Console::CTRL_LOGOFF_EVENT {
        stop_own_sessions();
    }
    0
}
