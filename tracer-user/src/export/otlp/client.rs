//! One attempt to deliver a batch.

use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use tracer_core::model::Name;
use tracer_core::model::text::printable;

use super::failure::{Failure, Rejection, excerpt};
use super::grpc::Grpc;
use super::http::Http;
use super::traces::Attributes;
use super::{Config, NodeSpan};
use crate::cli::Protocol;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Collectors refuse gRPC messages of over 4 MiB unless told otherwise.
const MAX_BATCH_BYTES: usize = 1 << 20;

pub struct Client {
    pub config: Config,
    transport: Transport,
}

enum Transport {
    Http(Box<Http>),
    Grpc(Box<Grpc>),
}

impl Client {
    /// Connects only when there is something to send.
    pub fn new(config: Config) -> Result<Self> {
        let transport = match config.protocol {
            Protocol::Http => Transport::Http(Http::new(&config)?.into()),
            Protocol::Grpc => Transport::Grpc(Grpc::new(&config)?.into()),
        };
        Ok(Self { config, transport })
    }

    /// Whether a batch of this many spans and bytes should get no more.
    pub fn is_full(&self, spans: usize, bytes: usize) -> bool {
        spans >= self.config.batch_size || bytes >= MAX_BATCH_BYTES
    }

    pub async fn send(&mut self, spans: &[NodeSpan]) -> Result<Option<Rejection>, Failure> {
        let (request, config) = (self.request(spans), &self.config);
        let exchange = async {
            match &mut self.transport {
                Transport::Http(http) => http.send(config, request).await,
                Transport::Grpc(grpc) => grpc.send(config, request).await,
            }
        };
        let response = match config.timeout {
            None => exchange.await?,
            Some(limit) => match tokio::time::timeout(limit, exchange).await {
                Ok(response) => response?,
                Err(_) => {
                    // A peer that has vanished would swallow the next request too.
                    if let Transport::Grpc(grpc) = &mut self.transport {
                        grpc.reconnect();
                    }
                    return Err(Failure::Transient {
                        reason: format!("no answer within {} ms", limit.as_millis()),
                        wait: None,
                    });
                }
            },
        };
        let partial = response.partial_success.filter(|of| of.rejected_spans > 0);
        Ok(partial.map(|partial| Rejection {
            spans: partial
                .rejected_spans
                .unsigned_abs()
                .min(spans.len() as u64),
            reason: excerpt(&partial.error_message),
        }))
    }

    fn request(&self, spans: &[NodeSpan]) -> ExportTraceServiceRequest {
        let mut nodes: BTreeMap<&Option<Name>, Vec<Span>> = BTreeMap::new();
        for NodeSpan { node, span } in spans {
            nodes.entry(node).or_default().push(span.clone());
        }
        let resource_spans = nodes.into_iter().map(|(node, spans)| ResourceSpans {
            resource: Some(self.resource(node.as_ref())),
            scope_spans: vec![ScopeSpans {
                scope: Some(InstrumentationScope {
                    name: "podhold".to_owned(),
                    version: VERSION.to_owned(),
                    ..InstrumentationScope::default()
                }),
                spans,
                ..ScopeSpans::default()
            }],
            ..ResourceSpans::default()
        });
        ExportTraceServiceRequest {
            resource_spans: resource_spans.collect(),
        }
    }

    fn resource(&self, node: Option<&Name>) -> Resource {
        let mut values =
            BTreeMap::from([("service.name", "podhold"), ("service.version", VERSION)]);
        let given = self.config.resource.iter();
        values.extend(given.map(|(key, value)| (key.as_str(), value.as_str())));
        // A recording can be of other nodes than the one that exports it.
        values.extend(node.map(|node| ("k8s.node.name", node.as_str())));
        let mut attributes = Attributes::default();
        for (key, value) in values {
            attributes.text(key, Some(printable(value)));
        }
        Resource {
            attributes: attributes.into(),
            ..Resource::default()
        }
    }
}
