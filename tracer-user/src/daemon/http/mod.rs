//! The daemon's three doors: the socket, `--listen` and `--api-listen`.

mod connections;
mod guard;
mod reply;
mod routes;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tracer_core::model::{Name, NodePath};
use tracing::{info, warn};

use self::guard::Guard;
use self::routes::Door;
pub use self::routes::{BLOCKED, SETTLED};
use super::feed::Feed;
use super::questions::Asker;
use crate::cli::DaemonArgs;
use crate::export::metrics::Metrics;
use crate::platform::{self, LocalListener};
use crate::sources::ApiServer;

/// All that the routes serve.
pub struct Site {
    pub node: Name,
    pub kubelet_root: NodePath,
    pub has_api: bool,
    pub feed: Feed,
    pub metrics: Arc<Metrics>,
    pub asker: Asker,
    pub health: Health,
}

impl Site {
    pub fn set_ready(&self, is_ready: bool) {
        self.health.is_ready.store(is_ready, Ordering::Relaxed);
        self.metrics.attached.set(is_ready.into());
    }
}

pub struct Health {
    is_ready: AtomicBool,
    last_look: Mutex<Instant>,
}

impl Health {
    /// Looks are seconds apart, and each of their steps has a deadline.
    const LONGEST_SILENCE: Duration = Duration::from_secs(300);

    pub fn new() -> Self {
        Self {
            is_ready: AtomicBool::new(false),
            last_look: Mutex::new(Instant::now()),
        }
    }

    pub fn note_look(&self) {
        *self
            .last_look
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    fn is_alive(&self) -> bool {
        let last_look = self
            .last_look
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        last_look.elapsed() < Self::LONGEST_SILENCE
    }

    fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }
}

pub struct Listeners {
    local: LocalListener,
    metrics: Option<TcpListener>,
    api: Option<TcpListener>,
}

impl Listeners {
    pub async fn bind(socket: &Path, args: &DaemonArgs) -> Result<Self> {
        if let Some(address) = args.api_listen {
            ensure!(
                address.ip().is_loopback(),
                "--api-listen {address} is not on loopback. The API names every tenant's \
                 processes and files, and is meant to be reached by port-forward"
            );
        }
        let local = LocalListener::bind(socket).await;
        let local = local.with_context(|| format!("cannot listen on {}", socket.display()))?;
        let tcp = |option, address: Option<SocketAddr>, routes| {
            let Some(address) = address else {
                return Ok(None);
            };
            let listener =
                listen(address).with_context(|| format!("{option} {address} cannot be used"))?;
            info!("serving {routes} on {}", listener.local_addr()?);
            anyhow::Ok(Some(listener))
        };
        let listeners = Self {
            local,
            metrics: tcp("--listen", args.listen, "metrics")?,
            api: tcp("--api-listen", args.api_listen, "the API")?,
        };
        info!("serving all routes on {}", socket.display());
        Ok(listeners)
    }

    pub fn serve(self, site: &Arc<Site>, args: &DaemonArgs, api: Option<&ApiServer>) -> Servers {
        let (stop, stopping) = watch::channel(());
        let mut tasks = JoinSet::new();
        let hall = |door| connections::Hall::new(door, site, stopping.clone());
        tasks.spawn(hall(Door::Socket).serve(self.local));
        if let Some(listener) = self.metrics {
            tasks.spawn(hall(Door::Metrics).serve(listener));
        }
        if let Some(listener) = self.api {
            let guard = match (&args.api_reader, api) {
                (Some(reader), Some(api)) => Guard::reviewing(api.clone(), reader),
                (None, _) if !platform::shares_network() => Guard::Open,
                _ => {
                    warn!("{}", guard::SHUT);
                    Guard::Shut
                }
            };
            tasks.spawn(hall(Door::Api(guard)).serve(listener));
        }
        Servers { tasks, stop }
    }
}

/// `[::]` means every address: IPv4 too, and IPv4 alone on a node without IPv6.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => {
                let socket = TcpSocket::new_v6()?;
                socket2::SockRef::from(&socket).set_only_v6(false)?;
                socket
            }
        };
        // On Windows this option would let another process take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(256)
    };
    bind(address).or_else(|error| {
        match address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != io::ErrorKind::AddrInUse {
            true => bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
            false => Err(error),
        }
    })
}

pub struct Servers {
    tasks: JoinSet<()>,
    stop: watch::Sender<()>,
}

impl Servers {
    /// Takes no more connections, and lets those that are open end until `deadline`.
    pub async fn finish(mut self, deadline: Instant) {
        self.stop.send_replace(());
        let ended = async { while self.tasks.join_next().await.is_some() {} };
        let _ = timeout_at(deadline, ended).await;
    }
}
