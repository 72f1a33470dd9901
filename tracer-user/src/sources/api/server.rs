//! The connection to the API server, which the source and the daemon's outputs share.

use std::time::Duration;

use hyper::StatusCode;
use kube::Client;
use kube::core::Status;
use tokio::time::timeout;
use tracer_core::model::Name;

use super::credentials;
use crate::cli::NodeArgs;
use crate::platform::LocalNode;
use crate::sources::error::{no_answer, root_cause};

#[derive(Clone)]
pub struct ApiServer {
    client: Client,
    node: Name,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("HTTP {}: {}", .0.code, .0.message)]
    Status(Box<Status>),
    #[error("{0}")]
    Unanswered(String),
}

impl ApiError {
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Status(status) if status.code == code.as_u16())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            error => Self::Unanswered(root_cause(&error)),
        }
    }
}

impl ApiServer {
    /// `None` without credentials. It fails if those that the operator gave cannot be used.
    pub async fn connect(args: &NodeArgs, node: &LocalNode) -> anyhow::Result<Option<Self>> {
        let client = credentials::given(args).await?;
        let node = node.name().clone();
        Ok(client.map(|client| Self { client, node }))
    }

    pub fn node(&self) -> &Name {
        &self.node
    }

    pub async fn client(&self) -> Result<Client, ApiError> {
        Ok(self.client.clone())
    }

    /// Makes `request` within `deadline`.
    pub async fn call<T, Request: Future<Output = kube::Result<T>>>(
        &self,
        deadline: Duration,
        request: impl FnOnce(Client) -> Request,
    ) -> Result<T, ApiError> {
        match timeout(deadline, request(self.client().await?)).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(ApiError::Unanswered(no_answer(deadline))),
        }
    }
}
