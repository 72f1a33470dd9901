//! Accepting connections, within limits.
//!
//! `axum::serve` has no setting for the number of connections, or for the size of a request's
//! head and the time that it may take. So its router is served through hyper, which has the latter.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::metrics::counter::Counter;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::reply::Refusal;
use crate::platform::{LocalListener, LocalStream};

/// On each listener. An open connection takes a few tens of kilobytes.
const MAX_CONNECTIONS: usize = 128;
/// On `--listen`, which all of the cluster can reach, so that no pod can crowd out the others.
const MAX_PER_ADDRESS: usize = 16;
/// Beyond this many that are being refused, a connection is closed without an answer.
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

/// Who can reach a listener.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// They may keep a connection for as long as they like.
    Operators,
    /// Any pod, so that each gets a few short connections.
    Cluster,
}

/// The connections of one listener.
pub struct Connections {
    router: Router,
    audience: Audience,
    refused: Counter,
    stopping: watch::Receiver<()>,
    clients: JoinSet<()>,
    /// The oldest first.
    open: Vec<Client>,
    refusals: JoinSet<()>,
}

struct Client {
    task: AbortHandle,
    address: Option<IpAddr>,
}

impl Connections {
    pub fn new(
        router: Router,
        audience: Audience,
        refused: Counter,
        stopping: watch::Receiver<()>,
    ) -> Self {
        Self {
            router,
            audience,
            refused,
            stopping,
            clients: JoinSet::new(),
            open: Vec::new(),
            refusals: JoinSet::new(),
        }
    }

    pub async fn serve(mut self, mut listener: impl Accept) {
        let mut stopping = self.stopping.clone();
        loop {
            tokio::select! {
                biased;
                _ = stopping.changed() => break,
                Some(ended) = self.clients.join_next_with_id() => {
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    self.open.retain(|client| client.task.id() != id);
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
        while self.clients.join_next().await.is_some() {}
    }

    /// Closes the oldest connection of the address that has the most, if `address` is at a limit.
    /// To refuse the newcomer would let pods that hold connections fail kubelet's probes.
    fn make_room(&mut self, address: Option<IpAddr>) {
        let count = |address| self.open.iter().filter(|it| it.address == address).count();
        let crowded = if count(address) >= MAX_PER_ADDRESS {
            address
        } else if self.open.len() >= MAX_CONNECTIONS {
            let newest_first = self.open.iter().rev().map(|it| it.address);
            newest_first.max_by_key(|it| count(*it)).flatten()
        } else {
            return;
        };
        if let Some(oldest) = self.open.iter().position(|it| it.address == crowded) {
            self.open.remove(oldest).task.abort();
            self.refused.inc();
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
        let is_scrape = self.audience == Audience::Cluster;
        if is_scrape {
            self.make_room(address);
        } else if self.open.len() >= MAX_CONNECTIONS {
            self.refused.inc();
            if self.refusals.len() < MAX_REFUSALS {
                let refuse = service_fn(|_| std::future::ready(too_busy()));
                let connection = http.keep_alive(false).serve_connection(stream, refuse);
                self.refusals
                    .spawn(async { drop(timeout(REFUSAL_DEADLINE, connection).await) });
            }
            return;
        }
        let respond = TowerToHyperService::new(self.router.clone());
        let connection = http
            .keep_alive(!is_scrape)
            .serve_connection(stream, respond);
        let mut stopping = self.stopping.clone();
        let task = self.clients.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                () = sleep(SCRAPE_DEADLINE), if is_scrape => return,
                _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
            }
            // A stream's reader gets the last records, unless it has stopped reading.
            let _ = timeout(REFUSAL_DEADLINE, connection).await;
        });
        self.open.push(Client { task, address });
    }
}

fn too_busy() -> Result<Response, Infallible> {
    let reason = format!("too many clients: the limit is {MAX_CONNECTIONS} connections");
    let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason.as_str());
    Ok(([(header::RETRY_AFTER, "1")], refusal).into_response())
}
