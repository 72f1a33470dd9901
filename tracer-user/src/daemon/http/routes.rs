//! What each path answers. All of it is read-only.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::map_request;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::{HeaderMap, Method, StatusCode, Uri, header};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{self, Basis, Finding, PodUid, Report, SelectError, Verdict};

use super::health::Trouble;
use super::query::Query;
use super::reply::{self, JSON_LINES, Refusal, Reply, TEXT};
use super::state::DaemonState;
use crate::daemon::protocol::{BLOCKED, INCONCLUSIVE, Info, SETTLED, STUCK_SNAPSHOT};
use crate::daemon::questions::{Answer, Subject};
use crate::output::{Format, Verdicts};
use crate::session::NoAnswer;

const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
const PODS: &str = "/v1/pods/";

type Daemon = State<Arc<DaemonState>>;

/// The routes that tell nothing of pods.
pub fn public(state: &Arc<DaemonState>) -> Router {
    let unknown = "this address serves only /metrics, /healthz and /readyz";
    with_public_routes(Router::new(), state, unknown)
}

pub fn all(state: &Arc<DaemonState>) -> Router {
    let router = Router::new()
        .route("/v1/info", get(info))
        .route("/v1/pods", get(pods))
        .route("/v1/pods/", get(pods))
        .route("/v1/pods/{*pod}", get(one_pod))
        .route("/v1/why", get(why))
        .route("/v1/history", get(super::past::history))
        .route("/v1/stream", get(stream));
    let unknown = "the routes are /v1/pods, /v1/pods/{uid}, /v1/why, /v1/history, /v1/stream, /v1/info, \
                   /metrics, /healthz and /readyz";
    with_public_routes(router, state, unknown)
}

/// A snapshot has every process and mount of the node, which is more than the API's readers may see.
pub fn of_socket(state: &Arc<DaemonState>) -> Router {
    let snapshots = Router::new().route(STUCK_SNAPSHOT, get(super::past::stuck_snapshot));
    let snapshots = snapshots.route_layer(map_request(refuse_writes));
    all(state).merge(snapshots.with_state(Arc::clone(state)))
}

/// `unknown` is the answer for any other path.
fn with_public_routes(
    router: Router<Arc<DaemonState>>,
    state: &Arc<DaemonState>,
    unknown: &'static str,
) -> Router {
    router
        .route("/metrics", get(metrics))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .fallback(async move || Refusal::new(StatusCode::NOT_FOUND, unknown))
        .layer(map_request(refuse_writes))
        .with_state(Arc::clone(state))
}

async fn refuse_writes(request: Request) -> Result<Request, Refusal> {
    if matches!(*request.method(), Method::GET | Method::HEAD) {
        return Ok(request);
    }
    let reason = "the daemon is read-only: use GET";
    Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason))
}

async fn metrics(daemon: Daemon, headers: HeaderMap) -> Response {
    let accept = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
    daemon
        .metrics
        .attached
        .set(daemon.health.can_trace().is_ok().into());
    let (content_type, text) = daemon.metrics.encode(accept.unwrap_or_default());
    reply::typed(content_type, text)
}

async fn healthz(daemon: Daemon) -> Reply {
    probe(daemon.health.liveness())
}

async fn readyz(daemon: Daemon) -> Reply {
    probe(daemon.health.readiness())
}

fn probe(health: Result<(), Trouble>) -> Reply {
    health.map_err(|trouble| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, trouble))?;
    Ok(reply::typed(TEXT, "ok\n"))
}

async fn info(daemon: Daemon) -> Response {
    let api = daemon.api.as_ref();
    reply::json(&Info {
        schema: SCHEMA,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        node: daemon.node.as_str().to_owned(),
        kubelet_root: daemon.kubelet_root.to_text().into(),
        api_server: api.is_some_and(|api| api.has_credentials()),
        kubelet_kubeconfig: api.is_some_and(|api| api.kubelet_kubeconfig().is_some()),
        ready: daemon.health.can_trace().is_ok(),
    })
}

async fn ask(daemon: &Daemon, subject: Subject) -> Result<Answer, Refusal> {
    let unavailable = |reason| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason);
    let answer = tokio::time::timeout(ANSWER_DEADLINE, daemon.asker.ask(subject)).await;
    let answer = answer.map_err(|_| unavailable("the scan of the node has not ended in time"))?;
    answer.ok_or_else(|| unavailable("the daemon is stopping"))
}

impl From<NoAnswer> for Refusal {
    fn from(error: NoAnswer) -> Self {
        let status = match error {
            NoAnswer::Unselected(SelectError::Unknown(_)) => StatusCode::NOT_FOUND,
            NoAnswer::Unselected(SelectError::Ambiguous { .. }) => StatusCode::CONFLICT,
            NoAnswer::Unreadable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

async fn pods(daemon: Daemon, uri: Uri) -> Reply {
    Query::parse(&uri, &[])?;
    Ok(reply::json(&ask(&daemon, Subject::All).await??))
}

/// What `podhold why` writes. The daemon makes the text too, so that any client can show it.
async fn why(daemon: Daemon, uri: Uri) -> Reply {
    let query = Query::parse(&uri, &["pod", "format"])?;
    let format = query.format()?;
    let pod = query.get("pod", "a pod", |text| Some(Subject::Pod(text.to_owned())))?;
    let report = ask(&daemon, pod.unwrap_or(Subject::OfNote)).await??;
    let headers = [
        (BLOCKED, report.is_blocked()),
        (INCONCLUSIVE, report.is_inconclusive()),
        (SETTLED, has_seen_retries(&report)),
    ];
    let body = match format {
        Format::Json => reply::json(&report),
        Format::Text => reply::typed(TEXT, Verdicts(&report, Timestamp::now()).to_string()),
    };
    Ok((headers.map(|(name, value)| (name, value.to_string())), body).into_response())
}

fn has_seen_retries(report: &Report<Verdict>) -> bool {
    let is_observed = |finding: &Finding| finding.blocking && finding.basis == Basis::Observed;
    !report.pods.is_empty()
        && report.pods.iter().all(|pod| {
            pod.status.state == model::State::Done || pod.findings.iter().any(is_observed)
        })
}

async fn one_pod(daemon: Daemon, uri: Uri) -> Reply {
    Query::parse(&uri, &[])?;
    // axum's `Path` would refuse bytes that are not UTF-8, and they only name no pod.
    let selector = uri.path().strip_prefix(PODS).unwrap_or_default();
    let selector = &*percent_decode_str(selector).decode_utf8_lossy();
    let timeline = |uid: &PodUid| -> Vec<Value> {
        let lines = daemon.feed.timeline(uid).into_iter();
        lines
            .filter_map(|line| serde_json::from_slice(&line).ok())
            .collect()
    };
    let (mut document, timeline) = match ask(&daemon, Subject::Pod(selector.to_owned())).await? {
        Ok(report) => {
            let pod = report.pods.first();
            (json!(report), pod.map(|pod| timeline(&pod.status.pod.uid)))
        }
        Err(error @ NoAnswer::Unreadable(_)) => return Err(error.into()),
        // The engine forgets a pod minutes after it has gone, and its records stay longer.
        Err(error) => {
            let timeline = PodUid::parse(selector).map(|uid| timeline(&uid));
            let last = timeline.as_ref().and_then(|records| records.last());
            let last = last.ok_or(error)?;
            let pod = json!({
                "uid": selector, "namespace": last["namespace"], "name": last["name"],
                "state": model::State::Done, "phase": null, "findings": [],
            });
            (json!({"schema": SCHEMA, "pods": [pod]}), timeline)
        }
    };
    if let Some((pod, timeline)) = document["pods"].get_mut(0).zip(timeline) {
        pod["timeline"] = timeline.into();
    }
    Ok(reply::json(&document))
}

/// Counts a stream's client for as long as it is connected.
struct ConnectionGauge(Gauge);

impl ConnectionGauge {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for ConnectionGauge {
    fn drop(&mut self) {
        self.0.dec();
    }
}

async fn stream(daemon: Daemon, uri: Uri) -> Reply {
    let query = Query::parse(&uri, &["pod_uid", "after", "format"])?;
    let pod = query.get("pod_uid", "a pod's whole UID", |text| PodUid::parse(text))?;
    let after = query.get("after", "the seq of a record, or 0", |text| {
        text.parse().ok()
    })?;
    let format = query.format()?;
    let gauge = ConnectionGauge::new(&daemon.metrics.streams);
    let state = (daemon.feed.follow(pod, after, format), gauge);
    let chunks = futures_util::stream::unfold(state, |(mut reader, gauge)| async move {
        Some((Ok::<_, Infallible>(reader.next().await?), (reader, gauge)))
    });
    let content_type = match format {
        Format::Json => JSON_LINES,
        Format::Text => TEXT,
    };
    Ok(reply::typed(content_type, Body::from_stream(chunks)))
}
