//! This node's pods, listed and watched through kube's watcher.
//!
//! The watcher resumes a watch that has timed out. After an error it is replaced, because
//! it would resume in silence, and the engine has to hear that an outage is over.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::StatusCode;
use kube::core::Request;
use kube::core::params::GetParams;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde::de::IgnoredAny;
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracer_core::node::observation::{ApiEvent, ApiPod};

use super::pod_object::PodObject;
use super::server::ApiServer;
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
            is_node_name_confirmed: false,
            is_failure_reported: false,
        }
    }

    /// The first event is `Listed` or `Failed`. An outage is one `Failed`, however long it
    /// lasts, and a `Listed` ends it.
    pub async fn next(&mut self) -> ApiEvent {
        loop {
            if let Some(event) = self.next_change().await {
                return event;
            }
            self.back_off().await;
            match self.list().await {
                Ok(pods) => {
                    self.is_failure_reported = false;
                    return ApiEvent::Listed(pods);
                }
                Err(reason) if !mem::replace(&mut self.is_failure_reported, true) => {
                    return ApiEvent::Failed(reason);
                }
                Err(_) => {}
            }
        }
    }

    /// `None` if the pods have to be listed.
    async fn next_change(&mut self) -> Option<ApiEvent> {
        loop {
            let event = match self.changes.as_mut()?.next().await {
                Some(Ok(Event::Apply(object))) => object.pod.map(ApiEvent::Changed),
                Some(Ok(Event::Delete(object))) => object.pod.map(ApiEvent::Removed),
                _ => {
                    self.changes = None;
                    None
                }
            };
            if event.is_some() {
                return event;
            }
        }
    }

    async fn back_off(&mut self) {
        let Some(last_list) = self.last_list else {
            return;
        };
        if !self.is_failure_reported && last_list.elapsed() > LONGEST_PAUSE {
            self.backoff = backoff();
        }
        sleep(self.backoff.next().unwrap_or(LONGEST_PAUSE)).await;
    }

    /// Lists the pods, and begins to watch from there.
    pub async fn list(&mut self) -> Result<Vec<ApiPod>, String> {
        let deadline = match self.last_list.replace(Instant::now()) {
            None => FIRST_DEADLINE,
            Some(_) => LATER_DEADLINE,
        };
        // `any_semantic` lists with resourceVersion=0, which the API server answers from its
        // cache and not from etcd.
        let config = watcher::Config::default()
            .fields(&format!("spec.nodeName={}", self.server.node().as_str()))
            .any_semantic()
            .timeout(WATCH_SECONDS);
        let start = |client| first_list(watcher(Api::all(paced(client)), config).boxed());
        let listed = self.server.call(deadline, start).await;
        let (pods, changes) = listed.map_err(|error| error.to_string())?;
        // Under a wrong name, every pod would look as if its object had gone.
        if pods.is_empty() && !self.is_node_name_confirmed {
            confirm_node_name(&self.server, deadline).await?;
        }
        self.is_node_name_confirmed = true;
        self.changes = Some(changes);
        Ok(pods)
    }
}

async fn confirm_node_name(server: &ApiServer, deadline: Duration) -> Result<(), String> {
    let node = server.node();
    let get = |client: Client| async move {
        let request = Request::new("/api/v1/nodes").get(node.as_str(), &GetParams::any());
        let request = request.map_err(kube::Error::BuildRequest)?;
        client.request::<IgnoredAny>(request).await
    };
    match server.call(deadline, get).await {
        Ok(_) => Ok(()),
        Err(error) if error.is(StatusCode::NOT_FOUND) => {
            Err(format!("it has no node {node}; pass --node-name"))
        }
        Err(error) => Err(format!(
            "it lists no pod on node {node}, and does not confirm that name: {error}"
        )),
    }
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
