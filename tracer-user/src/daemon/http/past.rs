//! `/v1/history`: the records on the disk, and then those that have yet to reach it.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use bytes::Bytes;
use hyper::{StatusCode, Uri};
use jiff::Timestamp;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tracer_core::model::record::Record;
use tracer_report::history::Selection;
use tracer_report::options::duration;

use super::query::Query;
use super::reply::{self, JSON_LINES, Refusal, Reply};
use super::state::DaemonState;
use crate::daemon::history;

/// Each takes a thread, which a stalled disk would keep.
static READERS: Semaphore = Semaphore::const_new(4);
const QUEUED_LINES: usize = 64;

pub async fn history(daemon: State<Arc<DaemonState>>, uri: Uri) -> Reply {
    let query = Query::parse(&uri, &["pod", "since"])?;
    let since = query.get("since", "a duration such as 90s or 12h", |text| {
        duration(text).ok()
    })?;
    let selection = Selection {
        pod: query.get("pod", "a pod", |text| Some(text.to_owned()))?,
        since: since.and_then(|since| Timestamp::now().checked_sub(since).ok()),
    };
    let busy = |_| {
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many clients are reading the history",
        )
    };
    let permit = READERS.try_acquire().map_err(busy)?;
    let (sender, lines) = mpsc::channel(QUEUED_LINES);
    spawn_blocking(move || {
        let send = |record: &Record, line: &str| {
            if selection.takes(record) {
                // A client that has gone needs no more.
                let _ = sender.blocking_send(Bytes::copy_from_slice(line.as_bytes()));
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
        drop(permit);
    });
    let chunks = futures_util::stream::unfold(lines, |mut lines| async move {
        Some((Ok::<_, Infallible>(lines.recv().await?), lines))
    });
    Ok(reply::typed(JSON_LINES, Body::from_stream(chunks)))
}
