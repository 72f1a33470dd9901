//! Taking connections, within limits.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::Site;
use super::reply::{self, Reply};
use super::routes::{self, Door};
use crate::platform::{LocalListener, LocalStream};

/// On each door. An open connection takes a few tens of kilobytes.
const MAX_CONNECTIONS: usize = 128;
/// On `--listen`, which all of the cluster can reach, so that no pod can crowd out kubelet's probes.
const MAX_PER_ADDRESS: usize = 16;
/// Beyond this many that are being refused, a connection is closed without a word.
const MAX_REFUSALS: usize = 128;
/// Of a request's line and headers.
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_DEADLINE: Duration = Duration::from_secs(10);
const REFUSAL_DEADLINE: Duration = Duration::from_secs(1);
const SCRAPE_DEADLINE: Duration = Duration::from_secs(20);

pub trait Accept: Send + 'static {
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Cancelling it loses nothing.
    fn accept(&mut self)
    -> impl Future<Output = io::Result<(Self::Stream, Option<IpAddr>)>> + Send;
}

impl Accept for TcpListener {
    type Stream = TcpStream;

    async fn accept(&mut self) -> io::Result<(TcpStream, Option<IpAddr>)> {
        let (stream, peer) = TcpListener::accept(self).await?;
        stream.set_nodelay(true)?;
        Ok((stream, Some(peer.ip())))
    }
}

impl Accept for LocalListener {
    type Stream = LocalStream;

    async fn accept(&mut self) -> io::Result<(LocalStream, Option<IpAddr>)> {
        Ok((LocalListener::accept(self).await?, None))
    }
}

/// The connections that came through one door.
pub struct Hall {
    door: Arc<Door>,
    site: Arc<Site>,
    stopping: watch::Receiver<()>,
    guests: JoinSet<()>,
    addresses: HashMap<Id, Option<IpAddr>>,
    refusals: JoinSet<()>,
}

impl Hall {
    pub fn new(door: Door, site: &Arc<Site>, stopping: watch::Receiver<()>) -> Self {
        Self {
            door: Arc::new(door),
            site: Arc::clone(site),
            stopping,
            guests: JoinSet::new(),
            addresses: HashMap::new(),
            refusals: JoinSet::new(),
        }
    }

    pub async fn serve(mut self, mut listener: impl Accept) {
        let mut stopping = self.stopping.clone();
        loop {
            tokio::select! {
                biased;
                _ = stopping.changed() => break,
                Some(ended) = self.guests.join_next_with_id() => {
                    self.addresses.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                Some(_) = self.refusals.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, address)) => self.admit(stream, address),
                    Err(error) => {
                        // Out of descriptors, it would fail again at once.
                        debug!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(50)).await;
                    }
                },
            }
        }
        drop(listener);
        while self.guests.join_next().await.is_some() {}
    }

    fn objection(&self, address: Option<IpAddr>) -> Option<String> {
        let alike = self.addresses.values().filter(|other| **other == address);
        if self.addresses.len() >= MAX_CONNECTIONS {
            Some(format!(
                "too many clients: the limit is {MAX_CONNECTIONS} connections"
            ))
        } else if matches!(*self.door, Door::Metrics) && alike.count() >= MAX_PER_ADDRESS {
            Some(format!(
                "too many clients: the limit is {MAX_PER_ADDRESS} connections from one address"
            ))
        } else {
            None
        }
    }

    fn admit(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: Option<IpAddr>,
    ) {
        let stream = TokioIo::new(stream);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEAD_DEADLINE)
            .max_buf_size(MAX_HEAD_BYTES);
        if let Some(objection) = self.objection(address) {
            self.site.metrics.refused.inc();
            if self.refusals.len() < MAX_REFUSALS {
                let refuse = service_fn(move |_| std::future::ready(too_busy(&objection)));
                let connection = http.keep_alive(false).serve_connection(stream, refuse);
                (self.refusals).spawn(async { drop(timeout(REFUSAL_DEADLINE, connection).await) });
            }
            return;
        }
        let (door, site) = (Arc::clone(&self.door), Arc::clone(&self.site));
        let is_scrape = matches!(*door, Door::Metrics);
        let respond = service_fn(move |request| {
            let (door, site) = (Arc::clone(&door), Arc::clone(&site));
            async move { Ok::<_, Infallible>(routes::respond(&door, &site, request).await) }
        });
        let connection = http
            .keep_alive(!is_scrape)
            .serve_connection(stream, respond);
        let mut stopping = self.stopping.clone();
        let guest = self.guests.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                () = sleep(SCRAPE_DEADLINE), if is_scrape => return,
                _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
            }
            // A stream's reader gets the last records, unless it has stopped reading.
            let _ = timeout(REFUSAL_DEADLINE, connection).await;
        });
        self.addresses.insert(guest.id(), address);
    }
}

fn too_busy(objection: &str) -> Result<Reply, Infallible> {
    let mut reply = reply::Refusal::new(StatusCode::SERVICE_UNAVAILABLE, objection).into_reply();
    reply.headers_mut().insert(header::RETRY_AFTER, 1.into());
    Ok(reply)
}
