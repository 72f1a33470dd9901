//! What each path answers. All of it is read-only.

use std::collections::HashMap;
use std::time::Duration;

use clap::ValueEnum;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{Basis, Finding, Name, PodUid, Report, SelectError, State, Verdict};

use super::Site;
use super::guard::Guard;
use super::reply::{self, JSON_LINES, Refusal, Reply, TEXT};
use crate::daemon::questions::{Answer, Subject};
use crate::output::{Format, Verdicts};

/// Headers of `/v1/why`: whether something blocks, and whether waiting would add nothing.
pub const BLOCKED: &str = "podhold-blocked";
pub const SETTLED: &str = "podhold-settled";

const ANSWER_DEADLINE: Duration = Duration::from_secs(20);

pub enum Door {
    Socket,
    Metrics,
    Api(Guard),
}

pub async fn respond(door: &Door, site: &Site, request: Request<Incoming>) -> Reply {
    let (request, _) = request.into_parts();
    let reply = route(door, site, &request).await;
    reply.unwrap_or_else(Refusal::into_reply)
}

async fn route(door: &Door, site: &Site, request: &Parts) -> Result<Reply, Refusal> {
    if let Door::Api(guard) = door {
        guard.check(request).await?;
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        let reason = "the daemon is read-only: use GET";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    let query = |known| Query::parse(request, known);
    match request.uri.path() {
        "/metrics" => {
            let accept = request.headers.get(header::ACCEPT);
            let accept = accept.and_then(|accept| accept.to_str().ok());
            let (kind, text) = site.metrics.encode(accept.unwrap_or_default());
            Ok(reply::whole(kind, text))
        }
        "/healthz" => probe(
            site.health.is_alive(),
            "no look at the node has ended for minutes",
        ),
        "/readyz" => probe(site.health.is_ready(), "the probes are not attached"),
        _ if matches!(door, Door::Metrics) => Err(not_found(
            "this address serves only /metrics, /healthz and /readyz",
        )),
        "/v1/info" => Ok(reply::json(&json!({
            "schema": SCHEMA,
            "version": env!("CARGO_PKG_VERSION"),
            "node": site.node,
            "kubelet_root": site.kubelet_root,
            "api_server": site.has_api,
            "ready": site.health.is_ready(),
        }))),
        "/v1/pods" | "/v1/pods/" => {
            query(&[])?;
            Ok(reply::json(
                &ask(site, Subject::All).await?.map_err(unselected)?,
            ))
        }
        "/v1/why" => why(site, &query(&["pod", "format"])?).await,
        "/v1/stream" => stream(site, &query(&["pod_uid", "after", "format"])?),
        path => match path.strip_prefix("/v1/pods/") {
            Some(pod) => {
                query(&[])?;
                one_pod(site, &percent_decode_str(pod).decode_utf8_lossy()).await
            }
            None => Err(not_found(
                "the routes are /v1/pods, /v1/pods/{uid}, /v1/why, /v1/stream, /v1/info, \
                 /metrics, /healthz and /readyz",
            )),
        },
    }
}

fn not_found(reason: impl ToString) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, reason)
}

fn probe(is_well: bool, trouble: &str) -> Result<Reply, Refusal> {
    match is_well {
        true => Ok(reply::whole(TEXT, "ok\n")),
        false => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, trouble)),
    }
}

/// An empty parameter is as good as none.
struct Query(HashMap<String, String>);

impl Query {
    /// A misspelt filter must not give the whole stream.
    fn parse(request: &Parts, known: &[&str]) -> Result<Self, Refusal> {
        let query = request.uri.query().unwrap_or_default();
        let mut values = HashMap::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            let fault = match known.contains(&&*name) {
                false if known.is_empty() => "is not taken here".to_owned(),
                false => format!("is none of {}", known.join(", ")),
                true if values.insert(name.clone(), value).is_some() => "is given twice".to_owned(),
                true => continue,
            };
            let reason = format!("the parameter \"{}\" {fault}", Name::new(name));
            return Err(Refusal::new(StatusCode::BAD_REQUEST, reason));
        }
        values.retain(|_, value| !value.is_empty());
        Ok(Self(values))
    }

    fn get<T>(
        &self,
        name: &str,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let refusal = || Refusal::new(StatusCode::BAD_REQUEST, format!("{name} must be {what}"));
        let value = self.0.get(name);
        value
            .map(|value| parse(value).ok_or_else(refusal))
            .transpose()
    }

    fn format(&self) -> Result<Format, Refusal> {
        let format = self.get("format", "json or text", |text| {
            Format::from_str(text, false).ok()
        });
        Ok(format?.unwrap_or(Format::Json))
    }
}

async fn ask(site: &Site, subject: Subject) -> Result<Answer, Refusal> {
    let unavailable = |reason| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason);
    let answer = tokio::time::timeout(ANSWER_DEADLINE, site.asker.ask(subject)).await;
    let answer = answer.map_err(|_| unavailable("the look at the node has not ended in time"))?;
    answer.ok_or_else(|| unavailable("the daemon is stopping"))
}

fn unselected(error: SelectError) -> Refusal {
    match error {
        SelectError::Unknown(_) => not_found(error),
        SelectError::Ambiguous { .. } => Refusal::new(StatusCode::CONFLICT, error),
    }
}

/// What `podhold why` writes. The daemon makes the text too, so that any client can show it.
async fn why(site: &Site, query: &Query) -> Result<Reply, Refusal> {
    let (format, pod) = (query.format()?, query.0.get("pod").cloned());
    let report = ask(site, pod.map_or(Subject::OfNote, Subject::Pod)).await?;
    let report = report.map_err(unselected)?;
    let mut reply = match format {
        Format::Json => reply::json(&report),
        Format::Text => reply::whole(TEXT, Verdicts(&report, Timestamp::now()).to_string()),
    };
    let is_blocked = report.pods.iter().any(Verdict::is_blocked);
    for (name, is_so) in [(BLOCKED, is_blocked), (SETTLED, has_seen_retries(&report))] {
        let value = HeaderValue::from_static(if is_so { "true" } else { "false" });
        reply.headers_mut().insert(name, value);
    }
    Ok(reply)
}

fn has_seen_retries(report: &Report<Verdict>) -> bool {
    let is_observed = |finding: &Finding| finding.blocking && finding.basis == Basis::Observed;
    !report.pods.is_empty()
        && (report.pods.iter())
            .all(|pod| pod.status.state == State::Done || pod.findings.iter().any(is_observed))
}

async fn one_pod(site: &Site, selector: &str) -> Result<Reply, Refusal> {
    let timeline = |uid: &PodUid| -> Vec<Value> {
        let lines = site.feed.timeline(uid).into_iter();
        lines
            .filter_map(|line| serde_json::from_slice(&line).ok())
            .collect()
    };
    let (mut document, timeline) = match ask(site, Subject::Pod(selector.to_owned())).await? {
        Ok(report) => {
            let pod = report.pods.first();
            (json!(report), pod.map(|pod| timeline(&pod.status.pod.uid)))
        }
        // The engine forgets a pod minutes after it has gone, and its records stay longer.
        Err(error) => {
            let timeline = PodUid::parse(selector).map(|uid| timeline(&uid));
            let last = timeline.as_ref().and_then(|records| records.last());
            let last = last.ok_or_else(|| unselected(error))?;
            let pod = json!({
                "uid": selector, "namespace": last["namespace"], "name": last["name"],
                "state": State::Done, "phase": null, "findings": [],
            });
            (json!({"schema": SCHEMA, "pods": [pod]}), timeline)
        }
    };
    if let Some((pod, timeline)) = document["pods"].get_mut(0).zip(timeline) {
        pod["timeline"] = timeline.into();
    }
    Ok(reply::json(&document))
}

/// Counts a stream's reader for as long as it is there.
struct Attendance(Gauge);

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn stream(site: &Site, query: &Query) -> Result<Reply, Refusal> {
    let pod = query.get("pod_uid", "a pod's whole UID", |text| PodUid::parse(text))?;
    let after = query.get("after", "the seq of a record, or 0", |text| {
        text.parse().ok()
    })?;
    let format = query.format()?;
    site.metrics.streams.inc();
    let attendance = Attendance(site.metrics.streams.clone());
    let state = (site.feed.follow(pod, after, format), attendance);
    let chunks = futures_util::stream::unfold(state, |(mut reader, attendance)| async move {
        Some((reader.next().await?, (reader, attendance)))
    });
    Ok(match format {
        Format::Json => reply::stream(JSON_LINES, chunks),
        Format::Text => reply::stream(TEXT, chunks),
    })
}
