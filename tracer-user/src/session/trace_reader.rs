//! The thread that reads a tracer's events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;
use std::{io, mem, thread};

use tokio::sync::{mpsc, oneshot};
use tracer_core::model::Moment;
use tracer_core::model::record::AttachMode;
use tracer_core::node::observation::Observation;
use tracer_core::node::source::{TraceControl, Tracer};

use crate::platform;

/// How long the thread may take to notice that it should stop.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);

pub struct TraceReader {
    pub attach_mode: AttachMode,
    pub since: Moment,
    pub control: Option<Arc<dyn TraceControl>>,
    shared: Arc<Shared>,
    /// Closed when the thread has sent its last batch.
    end: oneshot::Receiver<()>,
}

struct Shared {
    should_stop: AtomicBool,
    heard_until: AtomicI64,
    /// When the thread last came back from its tracer.
    polled: AtomicI64,
}

/// Shows whether the thread is still at work.
#[derive(Clone)]
pub struct Pulse(Arc<Shared>);

impl Pulse {
    pub fn silence(&self) -> Duration {
        let polled = Moment(self.0.polled.load(Ordering::Relaxed));
        platform::clock().moment.since(polled)
    }
}

impl TraceReader {
    pub fn start(
        mut tracer: Box<dyn Tracer>,
        batches: mpsc::Sender<Vec<Observation>>,
    ) -> io::Result<Self> {
        let since = platform::clock().moment;
        let shared = Arc::new(Shared {
            should_stop: AtomicBool::new(false),
            heard_until: AtomicI64::new(since.0),
            polled: AtomicI64::new(since.0),
        });
        let (running, end) = oneshot::channel();
        let reader = Self {
            attach_mode: tracer.attach_mode(),
            since,
            control: tracer.control(),
            shared: Arc::clone(&shared),
            end,
        };
        thread::Builder::new()
            .name("events".into())
            .spawn(move || {
                let mut events = Vec::new();
                while !shared.should_stop.load(Ordering::Relaxed) {
                    let before = platform::clock().moment - tracer.lag();
                    tracer.poll(POLL_TIMEOUT, &mut events);
                    shared
                        .polled
                        .store(platform::clock().moment.0, Ordering::Relaxed);
                    let heard_until = events.iter().rev().find_map(Observation::moment);
                    if !events.is_empty() && batches.blocking_send(mem::take(&mut events)).is_err()
                    {
                        break;
                    }
                    shared
                        .heard_until
                        .fetch_max(heard_until.unwrap_or(before).0, Ordering::Release);
                }
                tracer.finish(&mut events);
                drop(tracer);
                // Nobody reads them if the session has been dropped.
                let _ = batches.blocking_send(events);
                drop(running);
            })?;
        Ok(reader)
    }

    /// The events up to this moment have been sent.
    pub fn heard_until(&self) -> Moment {
        Moment(self.shared.heard_until.load(Ordering::Acquire))
    }

    pub fn pulse(&self) -> Pulse {
        Pulse(Arc::clone(&self.shared))
    }

    pub fn stop(&self) {
        self.shared.should_stop.store(true, Ordering::Relaxed);
    }

    pub async fn ended(&mut self) {
        let _ = (&mut self.end).await;
    }
}

impl Drop for TraceReader {
    fn drop(&mut self) {
        self.stop();
    }
}
