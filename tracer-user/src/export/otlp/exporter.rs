//! The daemon's queue of spans, which a collector's outage can fill and nothing more.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use opentelemetry_proto::tonic::trace::v1::Span;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prost::Message;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tracer_core::model::Name;
use tracer_core::model::text::count;
use tracing::{info, warn};

use super::{Backoff, Client, Failure, NodeSpan};

const MAX_QUEUE_BYTES: usize = 4 << 20;

/// Each span ends up in one of the first three.
#[derive(Clone, Default)]
pub struct Counters {
    pub exported: Counter,
    pub overflowed: Counter,
    pub rejected: Counter,
    pub failed_requests: Counter,
    /// With the batch that is being sent.
    pub waiting: Gauge,
}

pub struct Exporter {
    shared: Arc<Shared>,
    capacity: usize,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

struct Shared {
    queue: Mutex<Queue>,
    has_spans: Notify,
    counters: Counters,
}

/// Encoded, a span takes a fifth of the memory.
#[derive(Default)]
struct Queue {
    spans: VecDeque<(Option<Name>, Vec<u8>)>,
    bytes: usize,
}

impl Queue {
    fn pop(&mut self) -> Option<(Option<Name>, Vec<u8>)> {
        let (node, span) = self.spans.pop_front()?;
        self.bytes -= span.len();
        Some((node, span))
    }
}

impl Exporter {
    pub fn start(client: Client, counters: Counters) -> Self {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            has_spans: Notify::new(),
            counters,
        });
        let (stop, stopping) = watch::channel(false);
        let capacity = client.config.queue_size;
        let sender = Sender {
            client,
            shared: Arc::clone(&shared),
            stopping,
            complaint: None,
        };
        Self {
            shared,
            capacity,
            stop,
            task: tokio::spawn(sender.run()),
        }
    }

    /// When the queue is full, the oldest spans make room.
    pub fn push(&self, spans: Vec<NodeSpan>) {
        let (mut queue, counters) = (self.shared.queue(), &self.shared.counters);
        for NodeSpan { node, span } in spans {
            let span = span.encode_to_vec();
            queue.bytes += span.len();
            queue.spans.push_back((node, span));
            counters.waiting.inc();
            while queue.spans.len() > self.capacity || queue.bytes > MAX_QUEUE_BYTES {
                queue.pop();
                counters.waiting.dec();
                counters.overflowed.inc();
            }
            self.shared.has_spans.notify_one();
        }
    }

    /// Sends what is left, for no longer than `limit`.
    pub async fn finish(mut self, limit: Duration) {
        self.stop.send_replace(true);
        let _ = tokio::time::timeout(limit, &mut self.task).await;
        self.task.abort();
        let left = self.shared.counters.waiting.get();
        if left > 0 {
            let spans = count(left, "span");
            warn!("{spans} did not reach the collector; `podhold export` can send the history");
        }
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Sender {
    client: Client,
    shared: Arc<Shared>,
    stopping: watch::Receiver<bool>,
    /// What was last logged of a trouble that goes on.
    complaint: Option<String>,
}

impl Sender {
    async fn run(mut self) {
        loop {
            tokio::select! {
                () = self.shared.has_spans.notified() => {}
                _ = self.stopping.wait_for(|is_stopping| *is_stopping) => {}
            }
            // A burst must not overflow the queue while its first batch waits for company.
            let delay = self.client.config.delay;
            let deadline = tokio::time::Instant::now() + delay;
            while !self.has_full_batch() {
                tokio::select! {
                    () = self.shared.has_spans.notified() => {}
                    () = tokio::time::sleep_until(deadline) => break,
                    _ = self.stopping.wait_for(|is_stopping| *is_stopping) => break,
                }
            }
            while let Some(batch) = self.take_batch() {
                if !self.deliver(&batch).await {
                    return;
                }
                self.shared.counters.waiting.dec_by(batch.len() as i64);
            }
            if *self.stopping.borrow() {
                return;
            }
        }
    }

    fn has_full_batch(&self) -> bool {
        let queue = self.shared.queue();
        self.client.is_full(queue.spans.len(), queue.bytes)
    }

    fn take_batch(&self) -> Option<Vec<NodeSpan>> {
        let mut queue = self.shared.queue();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while !self.client.is_full(batch.len(), bytes)
            && let Some((node, span)) = queue.pop()
        {
            bytes += span.len();
            batch.extend(Span::decode(&*span).map(|span| NodeSpan { node, span }));
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }

    /// Tries until the collector has answered for good. False if the daemon stops first.
    async fn deliver(&mut self, batch: &[NodeSpan]) -> bool {
        let (counters, spans) = (self.shared.counters.clone(), batch.len() as u64);
        let mut backoff = Backoff::default();
        loop {
            let is_last_chance = *self.stopping.borrow();
            match self.client.send(batch).await {
                Ok(None) => {
                    counters.exported.inc_by(spans);
                    if self.complaint.take().is_some() {
                        info!("{} takes spans again", self.client.config.destination());
                    }
                }
                Ok(Some(rejection)) => {
                    counters.exported.inc_by(spans - rejection.spans);
                    counters.rejected.inc_by(rejection.spans);
                    self.complain(format!("rejected some spans: {}", rejection.reason));
                }
                Err(Failure::Final { reason }) => {
                    counters.failed_requests.inc();
                    counters.rejected.inc_by(spans);
                    self.complain(format!("refuses spans, which are dropped: {reason}"));
                }
                Err(Failure::Transient { reason, wait }) => {
                    counters.failed_requests.inc();
                    self.complain(format!("takes no spans, so they are queued: {reason}"));
                    if is_last_chance {
                        return false;
                    }
                    // At shutdown it gets one more try, unless it has asked to be left alone.
                    tokio::select! {
                        () = tokio::time::sleep(backoff.next(wait)) => {}
                        _ = self.stopping.wait_for(|stop| *stop), if wait.is_none() => {}
                    }
                    continue;
                }
            }
            return true;
        }
    }

    fn complain(&mut self, complaint: String) {
        if self.complaint.as_ref() != Some(&complaint) {
            warn!("{} {complaint}", self.client.config.destination());
            self.complaint = Some(complaint);
        }
    }
}
