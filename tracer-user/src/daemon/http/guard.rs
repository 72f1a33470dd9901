//! Who may use `--api-listen`.
//!
//! Loopback in a pod's own network namespace is reached only by port-forward, which RBAC
//! governs. The host's loopback is open to every process and host-network pod, so there a
//! caller shows a token. It is made for podhold alone: a node is never handed a credential
//! that it could use against the cluster.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::map_request_with_state;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, header};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::core::params::PostParams;
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tracing::warn;

use super::reply::Refusal;
use crate::cli::DaemonArgs;
use crate::platform;
use crate::sources::api::{ApiError, ApiServer};

const AUDIENCE: &str = "podhold";
const DEADLINE: Duration = Duration::from_secs(10);
/// After a bad token, so that a process on the node cannot flood the API server through podhold.
const PAUSE: Duration = Duration::from_millis(100);

const CLOSED: &str = "--api-listen admits nobody: on the host's network it must check its \
    callers, for which it needs --api-reader and the API server";

pub enum Guard {
    Open,
    Reviewing {
        server: ApiServer,
        reader: String,
        /// One token is reviewed at a time.
        turn: Mutex<()>,
    },
    Closed,
}

impl Guard {
    pub fn new(args: &DaemonArgs, server: Option<&ApiServer>) -> Self {
        let guard = match (&args.api_reader, server) {
            (Some(reader), Some(server)) => Self::Reviewing {
                server: server.clone(),
                reader: reader.clone(),
                turn: Mutex::new(()),
            },
            (None, _) if !platform::shares_network() => return Self::Open,
            _ => Self::Closed,
        };
        if matches!(guard, Self::Closed) || !server.is_some_and(ApiServer::has_credentials) {
            warn!("{CLOSED}");
        }
        guard
    }

    /// Has every request checked first, also one for a path that `router` does not know.
    pub fn protect(self, router: Router) -> Router {
        async fn admit(guard: State<Arc<Guard>>, request: Request) -> Result<Request, Refusal> {
            guard.check(request.headers()).await?;
            Ok(request)
        }
        router.layer(map_request_with_state(Arc::new(self), admit))
    }

    async fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if !is_for_loopback(headers) {
            let reason = "the Host header must name localhost or a loopback address";
            return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        }
        let closed = || Refusal::new(StatusCode::UNAUTHORIZED, CLOSED);
        let (server, reader, turn) = match self {
            Self::Open => return Ok(()),
            Self::Closed => return Err(closed()),
            Self::Reviewing {
                server,
                reader,
                turn,
            } => (server, reader, turn),
        };
        let unauthorized = || {
            let reason =
                format!("this needs a bearer token of {reader} for the audience {AUDIENCE}");
            Refusal::new(StatusCode::UNAUTHORIZED, reason)
        };
        let token = bearer_token(headers).ok_or_else(unauthorized)?;
        let _turn = turn.lock().await;
        let refusal = match server.call(DEADLINE, |client| user_of(client, token)).await {
            Ok(Some(user)) if user == *reader => return Ok(()),
            Ok(Some(user)) => {
                Refusal::new(StatusCode::FORBIDDEN, format!("{user} is not {reader}"))
            }
            Ok(None) => unauthorized(),
            Err(ApiError::NoCredentials) => closed(),
            Err(error) => Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the API server did not review the token: {error}"),
            ),
        };
        sleep(PAUSE).await;
        Err(refusal)
    }
}

/// A web page can have its own name lead to the operator's end of a port-forward.
fn is_for_loopback(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        })
    })
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn user_of(client: Client, token: &str) -> kube::Result<Option<String>> {
    let review = TokenReview {
        spec: TokenReviewSpec {
            audiences: Some(vec![AUDIENCE.to_owned()]),
            token: Some(token.to_owned()),
        },
        ..TokenReview::default()
    };
    let review = Api::all(client)
        .create(&PostParams::default(), &review)
        .await?;
    let status = review.status.unwrap_or_default();
    // An authenticator that knows nothing of audiences gives none back.
    let is_for_podhold = status.audiences.iter().flatten().any(|it| it == AUDIENCE);
    let is_valid = status.authenticated == Some(true) && is_for_podhold;
    Ok(status
        .user
        .and_then(|user| user.username)
        .filter(|_| is_valid))
}
