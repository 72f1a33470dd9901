//! Attaching and detaching the system call hooks, for whichever thread first sees the need.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracer_core::model::Moment;
use tracer_core::node::source::TraceControl;

use super::hooks::Hooks;
use crate::host::clock::clock;

/// How long the hooks stay for a sign alone. By then the runtime has unmounted the rootfs of a
/// container that has ended, and the engine has heard of that.
const AFTER_A_SIGN: Duration = Duration::from_secs(2);

pub struct Switch {
    state: Mutex<State>,
    /// An umount has returned, and only its thread's next call tells when it really ended.
    pub awaits_umount: AtomicBool,
    pub has_node_changed: AtomicBool,
}

struct State {
    /// `None` once the tracer has finished.
    hooks: Option<Hooks>,
    since: Option<Moment>,
    /// How long they were attached before that.
    earlier: Duration,
    last_sign: Moment,
}

impl State {
    fn attach(&mut self) {
        let tracepoints = self.hooks.as_mut().and_then(|it| it.tracepoints.as_mut());
        if let Some(tracepoints) = tracepoints.filter(|_| self.since.is_none()) {
            match tracepoints.attach() {
                Ok(()) => self.since = Some(clock().moment),
                Err(error) => tracing::warn!("a teardown goes untraced: {error}"),
            }
        }
    }

    fn detach(&mut self, now: Moment) {
        if let Some(tracepoints) = self.hooks.as_mut().and_then(|it| it.tracepoints.as_mut())
            && let Some(since) = self.since.take()
        {
            tracepoints.detach();
            self.earlier += now.since(since);
        }
    }
}

impl Switch {
    /// The hooks are attached.
    pub fn new(hooks: Hooks) -> Self {
        let state = State {
            hooks: Some(hooks),
            since: Some(clock().moment),
            earlier: Duration::ZERO,
            last_sign: Moment::default(),
        };
        Self {
            state: Mutex::new(state),
            awaits_umount: false.into(),
            has_node_changed: false.into(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Attaches at once: the first umount follows a stop signal within milliseconds.
    pub fn note_sign(&self) {
        let mut state = self.state();
        state.attach();
        state.last_sign = clock().moment;
    }

    pub fn skipped_runs(&self) -> u64 {
        self.state().hooks.as_ref().map_or(0, Hooks::skipped_runs)
    }

    /// Detaches every program for good.
    pub fn finish(&self) {
        self.state().hooks = None;
    }
}

impl TraceControl for Switch {
    fn want_calls(&self, is_wanted: bool) {
        let (mut state, now) = (self.state(), clock().moment);
        if is_wanted {
            state.attach();
        } else if now.since(state.last_sign) > AFTER_A_SIGN
            && !self.awaits_umount.load(Ordering::Relaxed)
        {
            state.detach(now);
        }
    }

    fn traced_since(&self) -> Option<Moment> {
        self.state().since
    }

    fn traced_time(&self) -> Duration {
        let state = self.state();
        let present = state.since.map(|since| clock().moment.since(since));
        state.earlier + present.unwrap_or_default()
    }

    fn take_change(&self) -> bool {
        self.has_node_changed.swap(false, Ordering::Relaxed)
    }
}
