//! Standard output for a stream, whose reader may stop reading.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::{Format, Output};

/// How long the last lines wait for a reader, once the command has been told to stop.
const PATIENCE: Duration = Duration::from_secs(2);

type Write = Box<dyn FnOnce(&mut Output) -> Result<()> + Send>;

/// It writes on a thread of its own, so that a full pipe cannot keep a signal from being heard.
pub struct QueuedOutput {
    writes: mpsc::UnboundedSender<Write>,
    results: mpsc::UnboundedReceiver<Result<()>>,
    writer: JoinHandle<()>,
}

impl QueuedOutput {
    pub fn stdout(format: Format) -> Self {
        let (writes, mut queue) = mpsc::unbounded_channel::<Write>();
        let (done, results) = mpsc::unbounded_channel();
        let writer = spawn_blocking(move || {
            let mut out = Output::stdout(format);
            while let Some(write) = queue.blocking_recv() {
                let _ = done.send(write(&mut out));
            }
        });
        Self {
            writes,
            results,
            writer,
        }
    }

    /// Waits until it is written. If that is cancelled, the write still goes on.
    pub async fn write(
        &mut self,
        write: impl FnOnce(&mut Output) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _ = self.writes.send(Box::new(write));
        self.results.recv().await.unwrap_or(Ok(()))
    }

    pub async fn finish(
        mut self,
        last: impl FnOnce(&mut Output) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _ = self.writes.send(Box::new(last));
        drop(self.writes);
        if timeout(PATIENCE, self.writer).await.is_err() {
            return Ok(());
        }
        std::iter::from_fn(|| self.results.try_recv().ok()).collect()
    }
}
