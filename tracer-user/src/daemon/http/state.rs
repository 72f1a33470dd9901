//! All that the routes serve.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use tracer_core::model::{Name, NodePath};

use crate::daemon::feed::Feed;
use crate::daemon::questions::Asker;
use crate::export::metrics::Metrics;
use crate::sources::ApiServer;

pub struct DaemonState {
    pub node: Name,
    pub kubelet_root: NodePath,
    pub api: Option<ApiServer>,
    pub feed: Feed,
    pub metrics: Arc<Metrics>,
    pub asker: Asker,
    pub health: Health,
}

impl DaemonState {
    pub fn set_ready(&self, is_ready: bool) {
        self.health.is_ready.store(is_ready, Ordering::Relaxed);
        self.metrics.attached.set(is_ready.into());
    }
}

pub struct Health {
    is_ready: AtomicBool,
    last_scan: Mutex<Instant>,
}

impl Health {
    /// Scans are seconds apart, and each of their steps has a deadline.
    const LONGEST_SILENCE: Duration = Duration::from_secs(300);

    pub fn new() -> Self {
        Self {
            is_ready: AtomicBool::new(false),
            last_scan: Mutex::new(Instant::now()),
        }
    }

    fn last_scan(&self) -> MutexGuard<'_, Instant> {
        self.last_scan
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_scan(&self) {
        *self.last_scan() = Instant::now();
    }

    pub fn is_alive(&self) -> bool {
        self.last_scan().elapsed() < Self::LONGEST_SILENCE
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }
}
