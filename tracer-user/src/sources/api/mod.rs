//! The API server's view: this node's pods.

mod credentials;
mod pod_object;
mod server;
mod watch;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, BoxStream};
use tracer_core::Engine;
use tracer_core::model::text;
use tracer_core::node::observation::Observation;

pub use self::server::{ApiError, ApiServer};
use self::watch::PodWatch;
use super::source::Source;
use crate::platform;
use crate::selfcheck::Check;

pub const CHECK_NAME: &str = "API server";

pub struct ApiSource {
    /// `None` without credentials.
    server: Option<ApiServer>,
}

impl ApiSource {
    pub fn new(server: Option<ApiServer>) -> Self {
        Self { server }
    }
}

impl Source for ApiSource {
    fn check(&self) -> LocalBoxFuture<'_, Check> {
        Box::pin(check(self.server.as_ref()))
    }

    fn subscribe(&mut self, _: &mut Engine) -> Option<BoxStream<'static, Observation>> {
        let watch = PodWatch::new(self.server.clone()?);
        let events = stream::unfold(watch, |mut watch| async {
            let event = watch.next().await;
            let at = platform::clock().moment;
            Some((Observation::Api { at, event }, watch))
        });
        Some(events.boxed())
    }
}

async fn check(server: Option<&ApiServer>) -> Check {
    const COST: &str = "Without it, finalizers and the time of a delete request are not known";
    let Some(server) = server else {
        return Check::limited(CHECK_NAME, format!("not asked; pass --kubeconfig. {COST}"));
    };
    match PodWatch::new(server.clone()).list().await {
        Ok(pods) => {
            let pods = text::count(pods.len(), "pod");
            Check::ok(
                CHECK_NAME,
                format!("lists {pods} on node {}", server.node()),
            )
        }
        Err(reason) => Check::limited(CHECK_NAME, format!("{reason}. {COST}")),
    }
}
