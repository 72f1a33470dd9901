//! This node's pods, listed and watched through kube's watcher.
//!
//! The watcher resumes a watch that has timed out. After an error it is replaced, because
//! it would resume in silence, and the engine has to hear that an outage is over.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::StatusCode;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde::de::IgnoredAny;
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracer_core::node::observation::{ApiEvent, ApiPod};

use super::error::ApiError;
use super::mirror::UidOwners;
use super::pod_object::{PodObject, on_node};
use super::server::{ApiServer, within};
use crate::sources::error::no_answer;

/// A verdict waits for the first list. Nothing waits for later requests.
const FIRST_DEADLINE: Duration = Duration::from_millis(1500);
const LATER_DEADLINE: Duration = Duration::from_secs(15);
/// A connection that has died in silence is noticed when its watch should have ended.
const WATCH_SECONDS: u32 = 120;
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

type Changes = BoxStream<'static, watcher::Result<Event<PodObject>>>;

pub struct PodWatch {
    server: ApiServer,
    /// `None` until the first list, and after an error.
    changes: Option<Changes>,
    /// `None` until the first list.
    last_list: Option<Instant>,
    backoff: ExponentialBackoff,
    uids: UidOwners,
    is_node_name_confirmed: bool,
    is_failure_reported: bool,
}

impl PodWatch {
    pub fn new(server: ApiServer) -> Self {
        Self {
            server,
            changes: None,
            last_list: None,
            backoff: backoff(),
            uids: UidOwners::default(),
            is_node_name_confirmed: false,
            is_failure_reported: false,
        }
    }

    /// The first event is `Listed` or `Failed`, or `None` if there are no credentials yet. An
    /// outage is one `Failed`, however long it lasts, and a `Listed` ends it.
    pub async fn next(&mut self) -> Option<ApiEvent> {
        loop {
            if let Some(event) = self.next_change().await {
                return Some(event);
            }
            let is_first = self.last_list.is_none();
            self.back_off().await;
            match self.list().await {
                Ok(pods) => {
                    self.is_failure_reported = false;
                    return Some(ApiEvent::Listed(pods));
                }
                Err(ApiError::NoCredentials) if is_first => return None,
                Err(ApiError::NoCredentials) => {}
                Err(_) if self.is_failure_reported => {}
                Err(error) => {
                    self.is_failure_reported = true;
                    return Some(ApiEvent::Failed(error.to_string()));
                }
            }
        }
    }

    /// `None` if the pods have to be listed.
    async fn next_change(&mut self) -> Option<ApiEvent> {
        loop {
            let event = match self.changes.as_mut()?.next().await {
                Some(Ok(Event::Apply(object))) => {
                    object.pod.map(|pod| ApiEvent::Changed(self.uids.add(pod)))
                }
                Some(Ok(Event::Delete(object))) => object
                    .pod
                    .map(|pod| ApiEvent::Removed(self.uids.remove(pod))),
                _ => {
                    self.stop_watching();
                    None
                }
            };
            if event.is_some() {
                return event;
            }
        }
    }

    /// Only a watch that has lasted shows that the trouble before it is over.
    fn stop_watching(&mut self) {
        self.changes = None;
        if self
            .last_list
            .is_some_and(|at| at.elapsed() > LONGEST_PAUSE)
        {
            self.backoff = backoff();
        }
    }

    async fn back_off(&mut self) {
        if self.last_list.is_some() {
            sleep(self.backoff.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    /// Lists the pods, and begins to watch from there.
    pub async fn list(&mut self) -> Result<Vec<ApiPod>, ApiError> {
        let deadline = match self.last_list.replace(Instant::now()) {
            None => FIRST_DEADLINE,
            Some(_) => LATER_DEADLINE,
        };
        let deadline = self.server.timeout().extend(deadline);
        let mut listed = start_watcher(&self.server, deadline).await;
        let is_refused = listed
            .as_ref()
            .is_err_and(|error| error.is(StatusCode::FORBIDDEN));
        if is_refused && self.server.fall_back_to_kubelet().await {
            listed = start_watcher(&self.server, deadline).await;
        }
        let (pods, changes) = listed?;
        // Under a wrong name, every pod would look as if its object had gone.
        if pods.is_empty() && !self.is_node_name_confirmed {
            confirm_node_name(&self.server, deadline).await?;
        }
        self.is_node_name_confirmed = true;
        self.changes = Some(changes);
        Ok(self.uids.relist(pods))
    }
}

async fn start_watcher(
    server: &ApiServer,
    deadline: Duration,
) -> Result<(Vec<ApiPod>, Changes), ApiError> {
    // `any_semantic` lists with resourceVersion=0, which the API server answers from its
    // cache and not from etcd. kube leaves that version out of a list that has pages.
    let unpaged = watcher::Config {
        page_size: None,
        ..watcher::Config::default()
    };
    let config = unpaged
        .fields(&on_node(server.node()))
        .any_semantic()
        .timeout(WATCH_SECONDS);
    let start = |client| first_list(watcher(Api::all(paced(client)), config).boxed());
    server.call(deadline, start).await
}

/// A refusal confirms nothing: kubelet's credentials get one for every other node's name.
async fn confirm_node_name(server: &ApiServer, deadline: Duration) -> Result<(), ApiError> {
    let node = server.node();
    let object = server.get::<IgnoredAny>("/api/v1/nodes", node.as_str());
    Err(ApiError::Unanswered(match within(deadline, object).await {
        Ok(Some(_)) => return Ok(()),
        Ok(None) => format!("it has no node {node}; pass --node-name"),
        Err(error) => format!(
            "it lists no pod on node {node}, and does not confirm that name, which --node-name \
             sets: {error}"
        ),
    }))
}

/// With jitter, so that the nodes of a cluster do not all return at once.
fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(SHORTEST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times()
        .build()
}

async fn first_list(mut changes: Changes) -> kube::Result<(Vec<ApiPod>, Changes)> {
    let mut pods = Vec::new();
    while let Some(event) = changes.next().await {
        match event {
            Ok(Event::InitApply(object)) => pods.extend(object.pod),
            Ok(Event::InitDone) => break,
            Ok(_) => {}
            Err(watcher::Error::InitialListFailed(error)) => return Err(error),
            Err(error) => return Err(kube::Error::Service(error.into())),
        }
    }
    Ok((pods, changes))
}

/// The watcher renews a watch that ends without an error at once, and waits for ever on a
/// server that accepts and never answers. This client spaces the watches, and gives up.
fn paced(client: Client) -> Client {
    let mut turns = interval(SHORTEST_PAUSE * 2);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let turns = Arc::new(Mutex::new(turns));
    let service = tower::service_fn(move |request: hyper::Request<kube::client::Body>| {
        let (client, turns) = (client.clone(), Arc::clone(&turns));
        async move {
            if request
                .uri()
                .query()
                .is_some_and(|query| query.contains("watch=true"))
            {
                turns.lock().await.tick().await;
            }
            let silence = || kube::Error::Service(no_answer(LATER_DEADLINE).into());
            let response = timeout(LATER_DEADLINE, client.send(request)).await;
            response.map_err(|_| silence())?
        }
    });
    Client::new(service, "default")
}
