//! The node daemon: one session, and the views of its records.
//!
//! ```text
//! session -> sinks -> history, metrics, traces, Events, feed -> http
//!    ^------------------------ questions <---------------------'
//! ```
//!
//! No view can hold the session up: each has a bounded queue, and counts what it drops.

pub mod client;
mod feed;
mod history;
mod http;
mod protocol;
mod questions;
mod reachability;
mod sinks;
pub mod stuck_snapshots;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracer_core::model::Gap;
use tracer_core::model::record::{Body, Record};
use tracer_core::model::text::count;
use tracer_diagnosis::{Checkpoint, Engine};
use tracing::{error, info};

use self::history::History;
use self::http::{DaemonState, Health, Listeners, Servers};
use self::questions::Questions;
use self::reachability::Reachability;
use self::sinks::Sinks;
use self::stuck_snapshots::StuckSnapshots;
use crate::cli::{DaemonArgs, NodeArgs, Trace};
use crate::export::events::{Detail, Events};
use crate::export::metrics::Metrics;
use crate::export::otlp::{self, Exporter};
use crate::platform::{self, LocalNode};
use crate::session::{Session, Use};
use crate::sources::{self, ApiServer, KubeletFallback};

/// How often what has no record of its own, such as a name, is saved.
const UPKEEP: Duration = Duration::from_secs(1);
/// How long a shutdown waits for the disk, the collector and the streams' readers.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Daemon {
    session: Session,
    sinks: Sinks,
    snapshots: StuckSnapshots,
    questions: Questions,
    state: Arc<DaemonState>,
    servers: Servers,
    reachability: Reachability,
    started: Instant,
}

impl Daemon {
    /// Returns once the first scan is over. All that can be refused is refused first.
    pub async fn start(args: &DaemonArgs, node: &NodeArgs) -> Result<Self> {
        let collector = otlp::Config::from_environment(&args.otlp)?;
        let collector = collector.map(otlp::Client::new).transpose()?;
        let located = match args.trace {
            Trace::OnDemand => LocalNode::locate(&node.preferring_tracepoints())?,
            Trace::Always => LocalNode::locate(node)?,
        };
        let api =
            ApiServer::connect(node, &located, KubeletFallback::WithoutServiceAccount).await?;
        let listeners = Listeners::bind(node.socket(), args).await?;
        let metrics = Arc::new(Metrics::new());
        let (history, past) = History::open(args, located.name(), metrics.history.clone())?;
        let state_dir = std::path::absolute(&args.state_dir)?;
        let snapshots = StuckSnapshots::start(&state_dir, args.history_size)?;
        platform::leave_working_directory();

        let exporter = collector.map(|client| {
            info!("exporting traces to {}", client.config.destination());
            Exporter::start(client, metrics.spans.clone())
        });
        let detail = if args.event_details {
            Detail::Full
        } else {
            Detail::ForTenants
        };
        let events = api
            .clone()
            .filter(|_| !args.no_events)
            .map(|api| Events::start(api, detail, metrics.events.clone()));
        let mut sinks = Sinks::new(located.name(), history, &metrics, exporter, events);
        sinks.replay(&past);

        let (asker, questions) = Questions::new();
        let state = Arc::new(DaemonState {
            node: located.name().clone(),
            kubelet_root: located.roots().kubelet.clone(),
            state_dir,
            api: api.clone(),
            feed: sinks.feed.clone(),
            metrics,
            asker,
            health: Health::new(),
        });
        let servers = listeners.serve(&state, args);

        let sources = sources::all(node, &located, api);
        let mut session = Session::new(
            located,
            sources,
            Use::Daemon(args.trace),
            node.request_timeout,
        );
        session.engine.record_failures();
        session.engine.continue_after(past.last_seq);
        let stopped = past.stopped;
        for (checkpoint, clock) in past.checkpoints {
            session
                .engine
                .restore(checkpoint, clock, stopped.unwrap_or(clock.wall));
        }
        let started = Instant::now();
        if let Err(error) = session.trace().await {
            error!(
                "not ready: verdicts will come from scans alone, and nothing is timed: {error:#}"
            );
            session.engine.note_gap(Gap::NoTracing(error.to_string()));
        }
        session.begin().await;
        if let Some(stopped) = stopped {
            session.engine.record_absence(stopped);
        }
        session.scan().await;

        let mut daemon = Self {
            session,
            sinks,
            snapshots,
            questions,
            state,
            servers,
            reachability: Reachability::default(),
            started,
        };
        daemon
            .reachability
            .update(&daemon.session.engine, &daemon.state.metrics);
        daemon.publish();
        daemon.snapshots.review(&daemon.session.engine);
        daemon.sinks.feed.forget_findings_up_to(past.last_seq);
        daemon.state.health.set_tracer(daemon.session.pulse());
        daemon.upkeep();
        let pods = count(daemon.session.engine.pods_on_node(), "pod");
        info!("watching {pods} under {}", daemon.state.kubelet_root);
        Ok(daemon)
    }

    /// Runs until `stop` is ready, and then flushes.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        let mut upkeep = interval(UPKEEP);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut has_scanned = false;
            tokio::select! {
                biased;
                () = &mut stop => break,
                _ = upkeep.tick() => self.upkeep(),
                () = self.questions.receive() => {}
                ended = self.session.step() => has_scanned = ended,
            }
            // A verdict must not be ahead of the timeline that goes with it.
            self.publish();
            if has_scanned {
                self.reachability
                    .update(&self.session.engine, &self.state.metrics);
                self.snapshots.review(&self.session.engine);
                self.questions.answer(&self.session.engine);
            }
            self.questions.prepare(&mut self.session.engine);
        }
        self.shut_down().await;
    }

    fn publish(&mut self) {
        let records = self.session.engine.take_records();
        if !records.is_empty() {
            self.sinks
                .publish(&records, self.session.engine.checkpoints());
        }
    }

    fn upkeep(&mut self) {
        let (session, metrics) = (&self.session, &self.state.metrics);
        self.state
            .health
            .note_engine(session.scan_age(), session.engine.is_node_unreadable());
        metrics.observe_engine(&session.engine);
        let running = self.started.elapsed();
        let always = session.pulse().map(|_| running).unwrap_or_default();
        metrics.observe_tracing(session.traced_time().unwrap_or(always), running);
        self.sinks.upkeep(self.session.engine.checkpoints());
        platform::release_freed_memory();
    }

    async fn shut_down(mut self) {
        self.state.health.set_tracer(None);
        drop(self.questions);
        self.session.detach().await;
        let (records, checkpoints) = finish(&mut self.session.engine);
        self.sinks.publish(&records, checkpoints);
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        tokio::join!(
            self.sinks.finish(SHUTDOWN_TIMEOUT),
            self.snapshots.finish(deadline),
            self.servers.finish(deadline)
        );
        info!("stopped");
    }
}

/// The last records, and checkpoints by which the next run takes up what has not finished.
fn finish(engine: &mut Engine) -> (Vec<Record>, Vec<Checkpoint>) {
    let before = engine.checkpoints();
    engine.finish(platform::clock());
    let records = engine.take_records();
    let has_finished = |checkpoint: &Checkpoint| {
        records.iter().any(|record| {
            matches!(&record.body, Body::Teardown(teardown) if teardown.finished)
                && record
                    .pod
                    .as_ref()
                    .is_some_and(|pod| pod.uid == checkpoint.pod_uid)
        })
    };
    let unfinished = before
        .into_iter()
        .filter(|checkpoint| !has_finished(checkpoint));
    let checkpoints = unfinished.chain(engine.checkpoints().into_iter().filter(has_finished));
    let checkpoints = checkpoints.collect();
    (records, checkpoints)
}
