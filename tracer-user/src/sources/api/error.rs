//! Why a request to the API server failed.

use hyper::StatusCode;
use kube::core::response::{Status, StatusDetails};

use crate::sources::error::{quote, root_cause};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("HTTP {}: {}", .0.code, .0.message)]
    Status(Box<Status>),
    #[error("{0}")]
    Unanswered(String),
    /// Nothing was given, and no kubelet with a kubeconfig has been found so far.
    #[error("podhold has no credentials for it")]
    NoCredentials,
}

impl ApiError {
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Status(status) if status.code == code.as_u16())
    }

    pub fn details(&self) -> Option<&StatusDetails> {
        match self {
            Self::Status(status) => status.details.as_ref(),
            Self::Unanswered(_) | Self::NoCredentials => None,
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(mut status) => {
                status.message = quote(&status.message);
                Self::Status(status)
            }
            error => Self::Unanswered(root_cause(&error)),
        }
    }
}
