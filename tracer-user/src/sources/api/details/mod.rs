//! What the diagnosis asks about beyond this node's pods.
//!
//! Each part needs rights that podhold may lack. A refusal is a gap, and proves nothing.

mod lease;
mod schedule;
mod selection;
mod volumes;
mod webhooks;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use tracer_core::model::Gap;
use tracer_core::node::observation::{ClusterDetails, ClusterQuestions, Observation};

use self::schedule::Schedule;
use self::volumes::VolumeCache;
use super::error::ApiError;
use super::server::{ApiServer, within};
use crate::sources::source::Answer;

#[derive(Default)]
pub struct Details {
    schedule: Schedule,
    volumes: VolumeCache,
}

impl Details {
    /// `None` while the engine's last answer is good enough.
    pub fn ask(
        &mut self,
        server: &ApiServer,
        questions: ClusterQuestions,
        deadline: Duration,
    ) -> Option<Answer> {
        if !self.schedule.admit(&questions, Instant::now()) {
            return None;
        }
        let (server, volumes) = (server.clone(), self.volumes.clone());
        Some(Box::pin(async move {
            let details = answer(&server, &questions, &volumes, deadline).await;
            vec![Observation::Cluster(Box::new(details))]
        }))
    }
}

async fn answer(
    server: &ApiServer,
    questions: &ClusterQuestions,
    cache: &VolumeCache,
    deadline: Duration,
) -> ClusterDetails {
    let (lease, webhooks, looked_up) = tokio::join!(
        ask_if(questions.lease, deadline, lease::read(server)),
        ask_if(questions.webhooks, deadline, webhooks::find_broken(server)),
        within(deadline, cache.look_up(server, &questions.volumes)),
    );
    let failures = [
        ("this node's Lease", lease.as_ref().err()),
        ("the admission webhooks", webhooks.as_ref().err()),
        ("the claims of staged volumes", looked_up.as_ref().err()),
    ];
    let gaps = failures.into_iter().filter_map(|(what, error)| {
        let reason = error?.to_string();
        Some(Gap::Unread { what, reason })
    });
    ClusterDetails {
        gaps: gaps.collect(),
        lease: lease.unwrap_or_default(),
        broken_webhooks: webhooks.unwrap_or_default(),
        volumes: cache.found(),
    }
}

/// Each answer that is being read takes the memory of one object, which may be large.
fn few_at_once<T, Request: Future<Output = Result<T, ApiError>>>(
    requests: impl Iterator<Item = Request>,
) -> impl Future<Output = Result<Vec<T>, ApiError>> {
    const MOST: usize = 8;
    stream::iter(Vec::from_iter(requests))
        .buffered(MOST)
        .try_collect()
}

async fn ask_if<T: Default>(
    is_wanted: bool,
    deadline: Duration,
    requests: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    if !is_wanted {
        return Ok(T::default());
    }
    within(deadline, requests).await
}
