//! The routes that read the state directory.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use hyper::{StatusCode, Uri};
use jiff::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::spawn_blocking;
use tracer_core::model::PodUid;
use tracer_core::model::record::Record;
use tracer_report::chunks::in_chunks;
use tracer_report::history::Selection;
use tracer_report::options::duration;

use super::query::Query;
use super::reply::{self, JSON_LINES, Refusal, Reply};
use super::state::DaemonState;
use crate::daemon::{history, stuck_snapshots};

/// Each takes a thread, which a stalled disk would keep.
static READERS: Semaphore = Semaphore::const_new(4);
const QUEUED_CHUNKS: usize = 1;

/// The records on the disk, and then those that have yet to reach it.
pub async fn history(daemon: State<Arc<DaemonState>>, uri: Uri) -> Reply {
    let query = Query::parse(&uri, &["pod", "since"])?;
    let since = query.get("since", "a duration such as 90s or 12h", |text| {
        duration(text).ok()
    })?;
    let selection = Selection {
        pod: query.get("pod", "a pod", |text| Some(text.to_owned()))?,
        since: since.and_then(|since| Timestamp::now().checked_sub(since).ok()),
    };
    let permit = take_reader()?;
    let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
    spawn_blocking(move || {
        let write = |out: &mut dyn Write| {
            let mut send = |record: &Record, line: &str| {
                // A client that has gone needs no more.
                if selection.takes(record) && !sender.is_closed() {
                    let _ = out.write_all(line.as_bytes());
                }
            };
            let mut last_seq = 0;
            history::read_all(&daemon.state_dir, |record, line| {
                last_seq = record.seq;
                send(record, line);
            });
            for line in daemon.feed.lines_after(last_seq) {
                let line = String::from_utf8_lossy(&line);
                Record::parse(&line)
                    .iter()
                    .flatten()
                    .for_each(|record| send(record, &line));
            }
            Ok(())
        };
        let _ = in_chunks(write, |chunk| {
            let sent = sender.blocking_send(Bytes::copy_from_slice(chunk.as_bytes()));
            sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
        });
        drop(permit);
    });
    let chunks = futures_util::stream::unfold(chunks, |mut chunks| async move {
        Some((Ok::<_, Infallible>(chunks.recv().await?), chunks))
    });
    Ok(reply::typed(JSON_LINES, Body::from_stream(chunks)))
}

/// The body is empty if none is kept of that pod.
pub async fn stuck_snapshot(daemon: State<Arc<DaemonState>>, uri: Uri) -> Reply {
    const UID: &str = "a pod's whole UID";
    let query = Query::parse(&uri, &["pod_uid"])?;
    let uid = query.get("pod_uid", UID, |text| PodUid::parse(text))?;
    let missing = || Refusal::new(StatusCode::BAD_REQUEST, format!("pod_uid must be {UID}"));
    let (uid, permit) = (uid.ok_or_else(missing)?, take_reader()?);
    let read = spawn_blocking(move || {
        let _permit = permit;
        stuck_snapshots::read(&daemon.state_dir, &uid)
    });
    match read.await.map_err(io::Error::other).flatten() {
        Ok(Some(packed)) => Ok(reply::typed("application/gzip", packed)),
        Ok(None) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error)),
    }
}

fn take_reader() -> Result<SemaphorePermit<'static>, Refusal> {
    READERS.try_acquire().map_err(|_| {
        let reason = "too many clients are reading the history";
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    })
}
