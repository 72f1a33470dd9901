//! The shapes of a response.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::{StatusCode, header};
use serde::Serialize;
use serde_json::json;

use crate::output::write_json_document;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON_LINES: &str = "application/x-ndjson";

pub type Reply = Result<Response, Refusal>;

pub fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body.into()).into_response()
}

/// Unlike axum's `Json`, it escapes what could steer a terminal.
pub fn json(value: &impl Serialize) -> Response {
    let mut body = Vec::new();
    write_json_document(&mut body, value).expect("an answer is JSON, and memory takes it");
    typed("application/json", body)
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
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let header = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::METHOD_NOT_ALLOWED => Some([(header::ALLOW, "GET, HEAD")]),
            _ => None,
        };
        (self.status, header, json(&json!({"error": self.reason}))).into_response()
    }
}
