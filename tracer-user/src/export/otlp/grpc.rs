//! OTLP over gRPC.

use std::error::Error;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

use super::config::{Config, USER_AGENT};
use super::failure::{Failure, excerpt};
use super::tls;

pub struct Grpc {
    endpoint: Endpoint,
    connector: tls::Connector,
    channel: Option<Channel>,
}

impl Grpc {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::from(config.endpoint.clone()).user_agent(USER_AGENT)?,
            connector: tls::connector(config, b"h2")?,
            channel: None,
        })
    }

    /// Has the next request use a new connection.
    pub fn reconnect(&mut self) {
        self.channel = None;
    }

    pub async fn send(
        &mut self,
        config: &Config,
        message: ExportTraceServiceRequest,
    ) -> Result<ExportTraceServiceResponse, Failure> {
        let connect = || {
            self.endpoint
                .connect_with_connector_lazy(self.connector.clone())
        };
        let channel = self.channel.get_or_insert_with(connect).clone();
        let mut client =
            TraceServiceClient::new(channel).accept_compressed(CompressionEncoding::Gzip);
        if config.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        let mut request = Request::new(message);
        *request.metadata_mut() = MetadataMap::from_headers(config.headers.clone());
        match client.export(request).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(failure(&status)),
        }
    }
}

fn failure(status: &Status) -> Failure {
    // Only a status that was made on this side has a source.
    if status.source().is_some() {
        return Failure::unanswered(status);
    }
    let reason = format!("gRPC {:?}: {}", status.code(), excerpt(status.message()));
    let advice = status.get_details_retry_info();
    let is_transient = match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => true,
        Code::ResourceExhausted => advice.is_some(),
        _ => false,
    };
    if !is_transient {
        return Failure::Final { reason };
    }
    let wait = advice.and_then(|advice| advice.retry_delay);
    Failure::Transient { reason, wait }
}
