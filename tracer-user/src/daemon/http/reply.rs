//! The shapes of a response.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;
use serde_json::json;

use crate::output::write_json_document;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON_LINES: &str = "application/x-ndjson";

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

fn typed(kind: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    reply
}

pub fn whole(kind: &'static str, body: impl Into<Bytes>) -> Reply {
    typed(kind, Full::new(body.into()).boxed_unsync())
}

pub fn json(value: &impl Serialize) -> Reply {
    let mut body = Vec::new();
    write_json_document(&mut body, value).expect("an answer is JSON, and memory takes it");
    whole("application/json", body)
}

pub fn stream(kind: &'static str, chunks: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    let frames = chunks.map(|chunk| Ok(Frame::data(chunk)));
    typed(kind, StreamBody::new(frames).boxed_unsync())
}

/// It is sent as `{"error": "..."}`.
pub struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self { status, reason }
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = json(&json!({"error": self.reason}));
        *reply.status_mut() = self.status;
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "GET, HEAD"),
            _ => return reply,
        };
        reply
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        reply
    }
}
