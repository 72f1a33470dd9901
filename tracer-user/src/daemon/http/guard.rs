//! Who may use `--api-listen`.
//!
//! Loopback in a pod's own network namespace is reached only by port-forward, which RBAC
//! governs. The host's loopback is open to every process and host-network pod, so there a
//! caller shows a token. It is made for podhold alone: a node is never handed a credential
//! that it could use against the cluster.

use std::net::IpAddr;
use std::time::Duration;

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{StatusCode, header};
use kube::core::Request;
use kube::core::params::PostParams;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::reply::Refusal;
use crate::sources::api::{ApiError, ApiServer};

const AUDIENCE: &str = "podhold";
const DEADLINE: Duration = Duration::from_secs(10);
/// After a bad token, so that a process on the node cannot flood the API server through podhold.
const PAUSE: Duration = Duration::from_millis(100);

pub const SHUT: &str = "--api-listen admits nobody: on the host's network it must check its \
    callers, for which it needs --api-reader and the API server";

pub enum Guard {
    Open,
    Reviewing {
        client: ApiServer,
        reader: String,
        turn: Mutex<()>,
    },
    Shut,
}

impl Guard {
    pub fn reviewing(client: ApiServer, reader: &str) -> Self {
        Self::Reviewing {
            client,
            reader: reader.to_owned(),
            turn: Mutex::new(()),
        }
    }

    pub async fn check(&self, request: &Parts) -> Result<(), Refusal> {
        if !is_for_loopback(request) {
            let reason = "the Host header must name localhost or a loopback address";
            return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        }
        let (client, reader, turn) = match self {
            Self::Open => return Ok(()),
            Self::Shut => return Err(Refusal::new(StatusCode::UNAUTHORIZED, SHUT)),
            Self::Reviewing {
                client,
                reader,
                turn,
            } => (client, reader, turn),
        };
        let unauthorized = || {
            let reason =
                format!("this needs a bearer token of {reader} for the audience {AUDIENCE}");
            Refusal::new(StatusCode::UNAUTHORIZED, reason)
        };
        let token = bearer_token(request).ok_or_else(unauthorized)?;
        let _turn = turn.lock().await;
        let reviewed = timeout(DEADLINE, user_of(client, token)).await;
        let refusal = match reviewed.unwrap_or_else(|_| Err("no answer".to_owned())) {
            Ok(Some(user)) if user == *reader => return Ok(()),
            Ok(Some(user)) => {
                Refusal::new(StatusCode::FORBIDDEN, format!("{user} is not {reader}"))
            }
            Ok(None) => unauthorized(),
            Err(reason) => Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the API server did not review the token: {reason}"),
            ),
        };
        sleep(PAUSE).await;
        Err(refusal)
    }
}

/// A web page can have its own name lead to the operator's end of a port-forward.
fn is_for_loopback(request: &Parts) -> bool {
    request.headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        })
    })
}

fn bearer_token(request: &Parts) -> Option<&str> {
    let value = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn user_of(client: &ApiServer, token: &str) -> Result<Option<String>, String> {
    let review = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": token, "audiences": [AUDIENCE]},
    });
    let request = Request::new("/apis/authentication.k8s.io/v1/tokenreviews")
        .create(&PostParams::default(), review.to_string().into_bytes())
        .map_err(|error| error.to_string())?;
    let client = client.client().await.map_err(|error| error.to_string())?;
    let review: Value = client
        .request(request)
        .await
        .map_err(|error| ApiError::from(error).to_string())?;
    let status = &review["status"];
    // An authenticator that knows nothing of audiences gives none back.
    let audiences = status["audiences"].as_array();
    let is_valid = status["authenticated"] == true
        && audiences.is_some_and(|audiences| audiences.contains(&json!(AUDIENCE)));
    let user = status["user"]["username"].as_str().filter(|_| is_valid);
    Ok(user.map(str::to_owned))
}
