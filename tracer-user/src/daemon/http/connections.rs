//! Accepting connections, within limits.
//!
//! `axum::serve` has no setting for the number of connections, or for the size of a request's
//! head and the time that it may take. So its router is served through hyper, which has the latter.

use std::collections::HashMap;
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
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::reply::Refusal;
use crate::platform::{LocalListener, LocalStream};

/// On each listener. An open connection takes a few tens of kilobytes.
const MAX_CONNECTIONS: usize = 128;
/// On `--listen`, which all of the cluster can reach, so that no pod can crowd out kubelet's probes.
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
    addresses: HashMap<Id, Option<IpAddr>>,
    refusals: JoinSet<()>,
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
                Some(ended) = self.clients.join_next_with_id() => {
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
        while self.clients.join_next().await.is_some() {}
    }

    fn exceeded_limit(&self, address: Option<IpAddr>) -> Option<String> {
        let from_address = self.addresses.values().filter(|other| **other == address);
        if self.addresses.len() >= MAX_CONNECTIONS {
            Some(format!(
                "too many clients: the limit is {MAX_CONNECTIONS} connections"
            ))
        } else if self.audience == Audience::Cluster && from_address.count() >= MAX_PER_ADDRESS {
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
        if let Some(reason) = self.exceeded_limit(address) {
            self.refused.inc();
            if self.refusals.len() < MAX_REFUSALS {
                let refuse = service_fn(move |_| std::future::ready(too_busy(&reason)));
                let connection = http.keep_alive(false).serve_connection(stream, refuse);
                self.refusals
                    .spawn(async { drop(timeout(REFUSAL_DEADLINE, connection).await) });
            }
            return;
        }
        let is_scrape = self.audience == Audience::Cluster;
        let respond = TowerToHyperService::new(self.router.clone());
        let connection = http
            .keep_alive(!is_scrape)
            .serve_connection(stream, respond);
        let mut stopping = self.stopping.clone();
        let client = self.clients.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                () = sleep(SCRAPE_DEADLINE), if is_scrape => return,
                _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
            }
            // A stream's reader gets the last records, unless it has stopped reading.
            let _ = timeout(REFUSAL_DEADLINE, connection).await;
        });
        self.addresses.insert(client.id(), address);
    }
}

fn too_busy(reason: &str) -> Result<Response, Infallible> {
    let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason);
    Ok(([(header::RETRY_AFTER, "1")], refusal).into_response())
}
