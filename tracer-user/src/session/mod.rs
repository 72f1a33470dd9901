//! The loop that feeds the engine: events as they come, and a look when one is due.
//!
//! The engine is used from one task alone. Whatever can block runs on other threads.

mod listener;
mod look;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout_at};
use tracer_core::observation::{ApiEvent, Observation};
use tracer_core::record::{Body, Record, Start};
use tracer_core::{Engine, Mode, Scope, Settings};

use self::listener::Listener;
use self::look::{Looks, Progress};
use crate::cli::NodeArgs;
use crate::platform::{self, Node};
use crate::sources::ApiServer;

/// Batches that may wait for the engine. Past that, the kernel drops events and counts them.
const QUEUED_BATCHES: usize = 8;
const TICK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// An answer from present state.
    Once,
    /// The same, with the probes attached.
    Wait,
    /// A stream of records, with one for each call or without.
    Live { calls: bool },
}

pub struct Session {
    pub engine: Engine,
    pub node: Node,
    looks: Looks,
    listener: Option<Listener>,
    sender: mpsc::Sender<Vec<Observation>>,
    batches: mpsc::Receiver<Vec<Observation>>,
    ticks: Interval,
    /// Dropping it ends the watch on the API server.
    _tasks: JoinSet<()>,
}

impl Session {
    /// Finds the node, and returns part-way through the first look: the engine knows
    /// the pods, and can still be told which of them to look into.
    pub async fn open(args: &NodeArgs, usage: Use) -> anyhow::Result<Self> {
        let node = Node::locate(args)?;
        let api = ApiServer::connect(args, node.name()).await?;
        Self::on(node, api, usage).await
    }

    pub async fn on(node: Node, api: Option<ApiServer>, usage: Use) -> anyhow::Result<Self> {
        let mut session = Self::new(node, usage);
        // The probes come first, so that nothing falls between them and the survey.
        if usage != Use::Once {
            session.trace().await?;
        }
        session.begin(api).await;
        Ok(session)
    }

    /// It has seen nothing yet.
    pub fn new(node: Node, usage: Use) -> Self {
        let settings = Settings {
            roots: node.roots().clone(),
            node_name: node.name().clone(),
            mode: match usage {
                Use::Once | Use::Wait => Mode::Once,
                Use::Live { .. } => Mode::Live,
            },
            records_calls: usage == Use::Live { calls: true },
        };
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            looks: Looks::new(node.clone(), settings.mode),
            engine: Engine::new(settings, platform::clock()),
            node,
            listener: None,
            sender,
            batches,
            ticks,
            _tasks: JoinSet::new(),
        }
    }

    /// Gets to know the pods, and writes the `start` record if the probes are attached.
    pub async fn begin(&mut self, api: Option<ApiServer>) {
        self.take_stock(api).await;
        if let Some(listener) = &self.listener {
            let start = Start {
                version: env!("CARGO_PKG_VERSION"),
                kernel: platform::kernel_release(),
                attach_mode: listener.attach_mode,
                kubelet_root: self.node.roots().kubelet.clone(),
                gaps: self.engine.gaps(),
            };
            (self.engine).record(listener.since, None, Body::Start(start));
        }
    }

    /// Surveys the node and asks the runtime, while the API server lists its pods.
    async fn take_stock(&mut self, api: Option<ApiServer>) {
        let survey = async {
            self.looks.begin(&mut self.engine);
            while self.looks.advance(&mut self.engine).await != Progress::Surveyed {}
        };
        let Some(api) = api else {
            return survey.await;
        };
        let ((), listing) = tokio::join!(survey, api.list());
        let (event, version) = match listing {
            Ok(listing) => (ApiEvent::Listed(listing.pods), Some(listing.version)),
            Err(reason) => (ApiEvent::Failed(reason), None),
        };
        let at = platform::clock().moment;
        self.engine.observe(Observation::Api { at, event });
        self._tasks.spawn(api.follow(version, self.sender.clone()));
    }

    /// Attaches the probes.
    pub async fn trace(&mut self) -> anyhow::Result<()> {
        let node = self.node.clone();
        let tracer = spawn_blocking(move || node.tracer()).await??;
        self.listener = Some(Listener::start(tracer, self.sender.clone())?);
        Ok(())
    }

    /// Narrows the session to the pod that the operator named, if any.
    pub fn focus(&mut self, selector: Option<&str>) -> anyhow::Result<()> {
        let pod = selector.map(|selector| self.engine.select(selector));
        self.engine.set_scope(Scope {
            pod: pod.transpose()?,
            all_holders: false,
        });
        Ok(())
    }

    /// Waits for one thing to happen, and tells the engine. Returns whether that
    /// ended a look. Cancelling it loses nothing.
    pub async fn step(&mut self) -> bool {
        tokio::select! {
            // A flood of events must not hold up a look.
            biased;
            progress = self.looks.advance(&mut self.engine) => {
                if progress == Progress::Inspected {
                    self.catch_up();
                    self.looks.conclude(&mut self.engine);
                    return true;
                }
            }
            _ = self.ticks.tick() => self.engine.tick(platform::clock()),
            Some(batch) = self.batches.recv() => self.observe(batch),
        }
        false
    }

    fn observe(&mut self, batch: Vec<Observation>) {
        for observation in batch {
            self.engine.observe(observation);
        }
    }

    /// Takes in the events that are queued, which may explain what a look has found.
    fn catch_up(&mut self) {
        let heard_until = self.listener.as_ref().map(Listener::heard_until);
        for _ in 0..self.batches.len() {
            if let Ok(batch) = self.batches.try_recv() {
                self.observe(batch);
            }
        }
        self.engine.set_heard_until(heard_until);
    }

    /// Ends the look that is under way, or makes a new one now.
    pub async fn look(&mut self) {
        self.looks.begin(&mut self.engine);
        while !self.step().await {}
    }

    /// Goes on until `deadline`, and to the end of the look that is under way then.
    pub async fn follow_until(&mut self, deadline: Instant) {
        while Instant::now() < deadline && timeout_at(deadline, self.step()).await.is_ok() {}
        while self.looks.is_under_way() {
            self.step().await;
        }
    }

    /// Waits until there are records. Cancelling it loses nothing.
    pub async fn next_records(&mut self) -> Vec<Record> {
        loop {
            let records = self.engine.take_records();
            if !records.is_empty() {
                return records;
            }
            self.step().await;
        }
    }

    /// Detaches the probes, and returns the last records, with the teardowns under way.
    pub async fn close(mut self) -> Vec<Record> {
        self.detach().await;
        self.engine.finish(platform::clock());
        self.engine.take_records()
    }

    /// Detaches the probes, and takes in their last events.
    pub async fn detach(&mut self) {
        if let Some(mut listener) = self.listener.take() {
            listener.stop();
            loop {
                tokio::select! {
                    biased;
                    Some(batch) = self.batches.recv() => self.observe(batch),
                    () = listener.ended() => break,
                }
            }
            self.catch_up();
        }
        // What the last events brought has yet to be diagnosed.
        self.follow_until(Instant::now()).await;
        if self.engine.urgency() > tracer_core::Urgency::Routine {
            self.look().await;
        }
    }
}
