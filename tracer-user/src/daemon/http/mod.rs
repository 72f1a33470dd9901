//! The daemon's three listeners: the socket, `--listen` and `--api-listen`.

mod connections;
mod guard;
mod health;
mod past;
mod query;
mod reply;
mod routes;
mod state;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tracing::info;

use self::connections::{Audience, Connections};
use self::guard::Guard;
pub use self::health::Health;
pub use self::state::DaemonState;
use crate::cli::DaemonArgs;
use crate::platform::LocalListener;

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

    pub fn serve(self, state: &Arc<DaemonState>, args: &DaemonArgs) -> Servers {
        let (stop, stopping) = watch::channel(());
        let mut tasks = JoinSet::new();
        let connections = |router, audience| {
            Connections::new(
                router,
                audience,
                state.metrics.refused.clone(),
                stopping.clone(),
            )
        };
        tasks.spawn(connections(routes::of_socket(state), Audience::Operators).serve(self.local));
        if let Some(listener) = self.metrics {
            tasks.spawn(connections(routes::public(state), Audience::Cluster).serve(listener));
        }
        if let Some(listener) = self.api {
            let router = Guard::new(args, state.api.as_ref()).protect(routes::all(state));
            tasks.spawn(connections(router, Audience::Operators).serve(listener));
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
        if address.ip() != Ipv6Addr::UNSPECIFIED || error.kind() == io::ErrorKind::AddrInUse {
            return Err(error);
        }
        bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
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
