//! An answer of the API server, read one object at a time. kube would collect all of it first.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::Request;
use kube::Client;
use kube::client::Body;
use kube::core::ListMeta;
use kube::core::response::Status;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use tracer_core::node::api_json::{Framing, Splitter};

use super::error::ApiError;
use crate::sources::error::{no_answer, quote};

const LONGEST_REFUSAL: usize = 256 << 10;
/// A server that sends at this rate is answering, however large the pods are.
const BYTES_PER_SECOND: f64 = 4e6;
const LONGEST_EXTENSION: Duration = Duration::from_secs(60);

/// A deadline that moves on with the bytes that have come.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Self {
        Self {
            start: Instant::now(),
            allowed,
        }
    }
}

async fn before<T>(
    deadline: Option<Deadline>,
    received: usize,
    work: impl Future<Output = T>,
) -> Result<T, ApiError> {
    let Some(Deadline { start, allowed }) = deadline else {
        return Ok(work.await);
    };
    let extension = Duration::from_secs_f64(received as f64 / BYTES_PER_SECOND);
    let allowed = allowed.saturating_add(extension.min(LONGEST_EXTENSION));
    let Some(end) = start.checked_add(allowed) else {
        return Ok(work.await);
    };
    let done = timeout_at(end, work).await;
    done.map_err(|_| ApiError::Unanswered(no_answer(allowed)))
}

pub struct Response {
    body: Body,
    unread: Bytes,
    received: usize,
    splitter: Splitter,
    deadline: Option<Deadline>,
}

impl Response {
    /// Fails unless the status is a success.
    pub async fn to(
        request: Request<Vec<u8>>,
        client: &Client,
        framing: Framing,
        deadline: Option<Deadline>,
    ) -> Result<Self, ApiError> {
        let response = before(deadline, 0, client.send(request.map(Body::from))).await??;
        let code = response.status();
        let mut response = Self {
            body: response.into_body(),
            unread: Bytes::new(),
            received: 0,
            splitter: Splitter::new(framing),
            deadline,
        };
        if code.is_success() {
            return Ok(response);
        }
        let mut text = Vec::new();
        while text.len() < LONGEST_REFUSAL && response.receive().await? {
            text.extend_from_slice(&response.unread);
        }
        // A proxy's refusal is no Status.
        let status = serde_json::from_slice(&text)
            .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&text), ""));
        Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()).into())
    }

    /// For a watch, which may be silent for longer than its start may take.
    pub fn set_deadline(&mut self, deadline: Deadline) {
        self.deadline = Some(deadline);
    }

    /// Returns whether there was more.
    async fn receive(&mut self) -> Result<bool, ApiError> {
        let Some(frame) = before(self.deadline, self.received, self.body.frame()).await? else {
            return Ok(false);
        };
        self.unread = frame?.into_data().unwrap_or_default();
        self.received = self.received.saturating_add(self.unread.len());
        Ok(true)
    }

    /// The next object, as the few fields that `T` has. `None` at the end of the answer.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ApiError> {
        loop {
            let mut rest = &self.unread[..];
            let object = self.splitter.next_object(&mut rest).map_err(unreadable)?;
            let object = object.map(serde_json::from_slice).transpose();
            self.unread.advance(self.unread.len() - rest.len());
            if let Some(object) = object.map_err(unreadable)? {
                return Ok(Some(object));
            }
            if !self.receive().await? {
                return Ok(None);
            }
        }
    }

    /// Visits the items of a list. It fails if the list was cut off.
    pub async fn each_item<T: DeserializeOwned>(
        mut self,
        mut visit: impl FnMut(T),
    ) -> Result<ListMeta, ApiError> {
        while let Some(item) = self.next().await? {
            visit(item);
        }
        self.splitter.finish_list().map_err(unreadable)
    }
}

pub fn unreadable(error: impl ToString) -> ApiError {
    let reason = quote(&error.to_string());
    ApiError::Unanswered(format!("its answer cannot be read: {reason}"))
}
