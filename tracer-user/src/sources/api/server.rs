//! The connection to the API server, which the source and the daemon's outputs share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::StatusCode;
use jiff::Timestamp;
use kube::Client;
use kube::core::params::{GetParams, ListParams};
use kube::core::{ListMeta, Request};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tracer_core::model::{Name, NodePath};
use tracer_core::node::api_json::Framing;

use super::error::ApiError;
use super::response::{Deadline, Response, unreadable};
use super::{credentials, kubelet};
use crate::cli::{NodeArgs, RequestTimeout};
use crate::platform::LocalNode;
use crate::sources::error::{no_answer, quote};

pub const PODS: &str = "/api/v1/pods";

/// kubelet rotates its certificate, so its files are read again this often.
const LONGEST_RELOAD: Duration = Duration::from_secs(600);
/// After a failure, and for a credential that is about to expire.
const SHORTEST_RELOAD: Duration = Duration::from_secs(5);
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

/// When kubelet's kubeconfig is used, unless the options forbid it or give another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KubeletFallback {
    /// For the daemon, which must keep to the rights that its service account was given.
    WithoutServiceAccount,
    /// For a command. The service account of a `kubectl debug` pod may list no pods.
    AlsoWhenRefused,
}

#[derive(Clone)]
pub struct ApiServer(Arc<Shared>);

struct Shared {
    node: LocalNode,
    timeout: RequestTimeout,
    may_use_kubelet: bool,
    connection: Mutex<Connection>,
    has_credentials: OnceLock<()>,
    kubelet_kubeconfig: OnceLock<NodePath>,
}

struct Connection {
    client: Result<Client, ApiError>,
    /// When to read kubelet's credentials. `None` while given ones are in use.
    reload_at: Option<Instant>,
}

impl ApiServer {
    /// Fails only if the credentials that podhold was given cannot be used. `None` if it has
    /// none, and may not look for any.
    pub async fn connect(
        args: &NodeArgs,
        node: &LocalNode,
        fallback: KubeletFallback,
    ) -> anyhow::Result<Option<Self>> {
        let given = credentials::given(args).await?;
        let may_use_kubelet = args.kubeconfig.is_none()
            && !args.no_kubelet_kubeconfig
            && (given.is_none() || fallback == KubeletFallback::AlsoWhenRefused);
        if given.is_none() && !may_use_kubelet {
            return Ok(None);
        }
        let server = Self(Arc::new(Shared {
            node: node.clone(),
            timeout: args.request_timeout,
            may_use_kubelet,
            connection: Mutex::new(Connection {
                reload_at: given.is_none().then(Instant::now),
                client: given.ok_or(ApiError::NoCredentials),
            }),
            has_credentials: OnceLock::new(),
            kubelet_kubeconfig: OnceLock::new(),
        }));
        // A slow plugin must not come between the survey and the list. A failure is reported
        // by the first request.
        let _ = server.client().await;
        Ok(Some(server))
    }

    pub fn node(&self) -> &Name {
        self.0.node.name()
    }

    /// The field selector of this node's pods.
    pub fn on_node(&self) -> String {
        format!("spec.nodeName={}", self.node().as_str())
    }

    pub fn timeout(&self) -> RequestTimeout {
        self.0.timeout
    }

    /// The daemon may start before kubelet, and find its credentials later.
    pub fn has_credentials(&self) -> bool {
        self.0.has_credentials.get().is_some()
    }

    /// Where kubelet's kubeconfig is, if that is in use.
    pub fn kubelet_kubeconfig(&self) -> Option<&NodePath> {
        self.0.kubelet_kubeconfig.get()
    }

    /// For when the service account is refused. Returns whether there is something else to try.
    pub async fn fall_back_to_kubelet(&self) -> bool {
        let mut connection = self.0.connection.lock().await;
        if !self.0.may_use_kubelet || connection.reload_at.is_some() {
            return false;
        }
        self.reload(&mut connection).await;
        self.kubelet_kubeconfig().is_some()
    }

    async fn client(&self) -> Result<Client, ApiError> {
        let mut connection = self.0.connection.lock().await;
        if connection.reload_at.is_some_and(|at| at <= Instant::now()) {
            self.reload(&mut connection).await;
        }
        let client = connection.client.clone()?;
        self.0.has_credentials.get_or_init(|| ());
        Ok(client)
    }

    /// A client that worked is kept if this fails: the API matters most when kubelet is down.
    async fn reload(&self, connection: &mut Connection) {
        let mut lifetime = SHORTEST_RELOAD;
        match kubelet::load(&self.0.node).await {
            Ok(Some(found)) => {
                lifetime = lifetime_of(found.expires, Timestamp::now());
                connection.client = Ok(found.client);
                self.0.kubelet_kubeconfig.get_or_init(|| found.kubeconfig);
            }
            Err(error) if connection.client.is_err() => {
                connection.client = Err(ApiError::Unanswered(quote(&format!("{error:#}"))));
            }
            Err(error) => tracing::debug!("{}", quote(&format!("{error:#}"))),
            Ok(None) => {}
        }
        connection.reload_at = Some(Instant::now() + lifetime);
    }

    /// Makes `request` within `deadline`, which does not count the time to renew credentials.
    pub async fn call<T, Answer: Future<Output = kube::Result<T>>>(
        &self,
        deadline: Duration,
        request: impl FnOnce(Client) -> Answer,
    ) -> Result<T, ApiError> {
        let client = self.client().await?;
        match timeout(deadline, request(client)).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(ApiError::Unanswered(no_answer(deadline))),
        }
    }

    /// Begins to read the answer to `request`. The deadline does not count the time to renew
    /// credentials. Without one, the caller sets its own.
    pub(super) async fn send(
        &self,
        request: Result<hyper::Request<Vec<u8>>, kube::core::request::Error>,
        framing: Framing,
        deadline: Option<Duration>,
    ) -> Result<Response, ApiError> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let client = self.client().await?;
        Response::to(request, &client, framing, deadline.map(Deadline::after)).await
    }

    /// One object of `collection`, as the few fields that `T` has. `None` if there is none.
    /// The caller sets the deadline.
    pub async fn get<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        let request = Request::new(collection).get(name, &GetParams::default());
        let mut response = match self.send(request, Framing::Sequence, None).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => return Ok(None),
            response => response?,
        };
        let object = response.next().await?;
        // Only a connection whose answer has been read to its end is used again.
        response.next::<IgnoredAny>().await?;
        object
            .map(Some)
            .ok_or_else(|| unreadable("it has no object"))
    }

    /// Visits the objects in one page of `collection`. The caller sets the deadline.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        params: &ListParams,
        visit: impl FnMut(T),
    ) -> Result<ListMeta, ApiError> {
        let request = Request::new(collection).list(params);
        let response = self.send(request, Framing::List, None).await?;
        response.each_item(visit).await
    }
}

/// Gives up on `requests` after `deadline`.
pub async fn within<T>(
    deadline: Duration,
    requests: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let answer = timeout(deadline, requests).await;
    answer.unwrap_or_else(|_| Err(ApiError::Unanswered(no_answer(deadline))))
}

fn lifetime_of(expires: Option<Timestamp>, now: Timestamp) -> Duration {
    let Some(expires) = expires else {
        return LONGEST_RELOAD;
    };
    let left = Duration::try_from(expires.duration_since(now)).unwrap_or_default();
    left.saturating_sub(EXPIRY_MARGIN)
        .clamp(SHORTEST_RELOAD, LONGEST_RELOAD)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn credentials_are_renewed_before_they_expire_and_never_in_a_loop() {
        let now = Timestamp::UNIX_EPOCH;
        let lifetime = |seconds| lifetime_of(Some(now + SignedDuration::from_secs(seconds)), now);
        assert_eq!(lifetime(300), Duration::from_secs(240));
        assert_eq!(lifetime(-1), SHORTEST_RELOAD);
        assert_eq!(lifetime(86_400), LONGEST_RELOAD);
        assert_eq!(lifetime_of(None, now), LONGEST_RELOAD);
    }
}
