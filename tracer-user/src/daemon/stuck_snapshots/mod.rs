//! A snapshot from the time that each pod was stuck, for a bundle after the pod has gone.
//!
//! A thread of its own does the writing, since the disk that stalls a teardown may be this one.

mod schedule;
mod store;

use std::path::Path;
use std::{io, thread};

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tracer_core::model::PodUid;
use tracer_diagnosis::{Capture, Engine};
use tracing::warn;

use self::schedule::Schedule;
use self::store::Store;
pub use self::store::read;

/// They may take a quarter as much as the history's records, and at least this.
const LEAST_BYTES: u64 = 1 << 20;

pub struct StuckSnapshots {
    schedule: Schedule,
    queue: mpsc::Sender<(Capture, Vec<PodUid>)>,
    ended: oneshot::Receiver<()>,
}

impl StuckSnapshots {
    pub fn start(state_dir: &Path, history_size: u64) -> io::Result<Self> {
        let store = Store::new(state_dir, (history_size / 4).max(LEAST_BYTES));
        let (queue, mut captures) = mpsc::channel::<(Capture, Vec<PodUid>)>(1);
        let (running, ended) = oneshot::channel();
        let write = move || {
            let mut has_failed = false;
            while let Some((capture, pods)) = captures.blocking_recv() {
                let saved = store.save(&pods, |out| capture.write_json(out));
                if let (Err(error), false) = (&saved, has_failed) {
                    warn!("the snapshot of a stuck pod is not kept: {error}");
                }
                has_failed = saved.is_err();
            }
            drop(running);
        };
        thread::Builder::new()
            .name("snapshots".into())
            .spawn(write)?;
        Ok(Self {
            schedule: Schedule::default(),
            queue,
            ended,
        })
    }

    /// For the end of a scan. While the writer is behind, the pods stay due.
    pub fn review(&mut self, engine: &Engine) {
        let now = engine.last_survey();
        let due = self.schedule.update(engine.stuck_pods(), now);
        if !due.is_empty()
            && let Ok(slot) = self.queue.try_reserve()
        {
            self.schedule.note_taken(&due, now);
            slot.send((engine.capture(&due), due));
        }
    }

    pub async fn finish(self, deadline: Instant) {
        drop(self.queue);
        let _ = timeout_at(deadline, self.ended).await;
    }
}
