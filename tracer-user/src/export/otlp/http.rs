//! OTLP over HTTP, with protobuf bodies.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;

use super::config::{Config, USER_AGENT};
use super::failure::{Failure, excerpt};
use super::tls;

const PROTOBUF: &str = "application/x-protobuf";
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Http(Client<tls::Connector, Full<Bytes>>);

impl Http {
    pub fn new(config: &Config) -> Result<Self> {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new());
        Ok(Self(builder.build(tls::connector(config, b"http/1.1")?)))
    }

    pub async fn send(
        &self,
        config: &Config,
        message: ExportTraceServiceRequest,
    ) -> Result<ExportTraceServiceResponse, Failure> {
        let request = request(config, message).map_err(|error| Failure::unanswered(&error))?;
        let response = self.0.request(request).await;
        let (head, body) = response
            .map_err(|error| Failure::unanswered(&error))?
            .into_parts();
        // The status has settled the batch's fate, whatever becomes of the body.
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        if head.status.is_success() {
            return Ok(ExportTraceServiceResponse::decode(body).unwrap_or_default());
        }
        let detail = match head.headers.get(header::CONTENT_TYPE) {
            Some(kind) if kind == PROTOBUF => {
                tonic_types::Status::decode(body)
                    .unwrap_or_default()
                    .message
            }
            _ => String::from_utf8_lossy(&body).into_owned(),
        };
        let reason = match excerpt(&detail) {
            detail if detail.is_empty() => format!("HTTP {}", head.status),
            detail => format!("HTTP {}: {detail}", head.status),
        };
        Err(match head.status.as_u16() {
            429 | 502 | 503 | 504 => Failure::Transient {
                reason,
                wait: retry_after(&head.headers),
            },
            _ => Failure::Final { reason },
        })
    }
}

fn request(
    config: &Config,
    message: ExportTraceServiceRequest,
) -> std::io::Result<Request<Full<Bytes>>> {
    let mut headers = config.headers.clone();
    let mut body = message.encode_to_vec();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
    headers
        .entry(header::USER_AGENT)
        .or_insert(HeaderValue::from_static(USER_AGENT));
    if config.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    let mut request = Request::new(Full::from(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = config.endpoint.clone();
    *request.headers_mut() = headers;
    Ok(request)
}

/// It is a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = httpdate::parse_http_date(value).ok()?;
        date.duration_since(SystemTime::now()).ok()
    })
}
