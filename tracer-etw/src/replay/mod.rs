//! Running a capture through the engine, on the capture's own clock.

mod contents;
mod layout;
mod model;
mod options;

use std::collections::HashMap;
use std::time::Duration;

use tracer_core::model::record::{AttachMode, Body as RecordBody, Record, Start};
use tracer_core::model::{Clock, Errno, Gap, LossSite, Moment, Name, Verdict};
use tracer_core::node::observation::{Call, Observation};
use tracer_diagnosis::{Engine, Mode, Settings, Urgency};

pub use self::contents::{Lack, recording_commands};
use self::layout::Layout;
use self::model::Model;
pub use self::options::Options;
use crate::etl::Capture;
use crate::event::{Body, Event, FileEvent, Irp, ProcessEvent, Status};
use crate::trace::{Scope, Tracker};

const OWN_PROGRAM: &str = "podhold.exe";
/// By then every finding that is being debounced has been confirmed.
const MAX_SCANS_IN_A_SILENCE: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub pod_count: usize,
    pub call_count: u64,
    /// Calls on the layers of containers whose pod the capture does not tell.
    pub ownerless_call_count: u64,
    /// The last of them that was refused as in use.
    pub ownerless_refusal: Option<Call>,
    /// Whether something still blocks a teardown as the capture ends.
    pub is_blocked: bool,
}

/// Hands `write` the records as they are made, and stops if it fails.
pub fn run<Error>(
    capture: &Capture,
    options: &Options,
    mut write: impl FnMut(&[Record]) -> Result<(), Error>,
) -> Result<Summary, Error> {
    let mut replay = Replay::new(capture, options);
    let events = &capture.events;
    let mut observations = Vec::new();
    for (event, missed) in events.iter().zip(missed_results(events)) {
        replay.wait_until(event.at);
        replay.tracker.observe(event, &mut observations);
        if let Some(irp) = missed {
            replay.tracker.files.give_up(irp, &mut observations);
        }
        observations
            .drain(..)
            .for_each(|observation| replay.observe(observation));
        let records = replay.engine.take_records();
        if !records.is_empty() {
            write(&records)?;
        }
    }
    let ended = capture
        .header
        .ended
        .map(|ended| replay.clock.moment_of(ended));
    replay.wait_until(ended.unwrap_or_default());
    replay.scan();
    replay.summary.is_blocked = replay
        .engine
        .verdicts()
        .pods
        .iter()
        .any(Verdict::is_blocked);
    replay.engine.finish(replay.clock);
    write(&replay.engine.take_records())?;
    Ok(replay.summary)
}

/// For each event that is the last of a request without a result, that request. Knowing it
/// beforehand keeps such calls in the order of their times.
fn missed_results(events: &[Event]) -> impl Iterator<Item = Option<Irp>> {
    let mut next_on: HashMap<Irp, &FileEvent> = HashMap::new();
    let mut is_missed = vec![false; events.len()];
    for (event, is_missed) in events.iter().zip(&mut is_missed).rev() {
        match &event.body {
            Body::File(FileEvent::Ended {
                status: Status::PENDING,
                ..
            }) => {}
            Body::File(file @ (FileEvent::Began { irp, .. } | FileEvent::Ended { irp, .. })) => {
                *is_missed = !next_on
                    .insert(*irp, file)
                    .is_some_and(|next| next.continues(file));
            }
            _ => {}
        }
    }
    events
        .iter()
        .zip(is_missed)
        .map(|(event, is_missed)| match &event.body {
            Body::File(FileEvent::Began { irp, .. }) if is_missed => Some(*irp),
            _ => None,
        })
}

struct Replay {
    engine: Engine,
    tracker: Tracker,
    model: Model,
    clock: Clock,
    last_scan: Moment,
    summary: Summary,
}

impl Replay {
    fn new(capture: &Capture, options: &Options) -> Self {
        let header = &capture.header;
        let Layout {
            roots,
            aliases,
            names,
            containers,
        } = Layout::of(capture, options);
        let mut directories = Scope::directories_of(&roots);
        let claims = containers.iter().flat_map(|container| &container.paths);
        directories.extend(claims.filter_map(|(_, path)| path.parent()));
        directories.sort();
        directories.dedup();
        let scope = Scope {
            aliases,
            names: Box::new(names),
            directories: Some(directories).filter(|_| !options.all_paths),
        };
        let mut tracker = Tracker::new(scope, header.build, Name::new(OWN_PROGRAM));
        introduce_processes(&capture.events, &mut tracker);

        let clock = Clock {
            moment: Moment(0),
            wall: header.started,
        };
        let settings = Settings {
            roots: roots.clone(),
            node_name: options.node_name.clone(),
            mode: Mode::Live,
            records_calls: options.calls,
        };
        let mut engine = Engine::new(settings, clock);
        if options.all_paths {
            engine.record_all_paths();
        }
        let start = Start {
            version: env!("CARGO_PKG_VERSION"),
            kernel: format!("Windows build {}", header.build),
            attach_mode: AttachMode::Replay,
            kubelet_root: roots.kubelet.clone(),
            gaps: vec![Gap::Unread {
                what: "handles and disks that are older than the capture",
                reason: "`podhold why` on the node finds them".to_owned(),
            }],
        };
        engine.record(clock.moment, None, RecordBody::Start(start));
        // A lost buffer held at least one event. When they were lost is not recorded.
        let lost = u64::from(header.lost_events) + u64::from(header.lost_buffers);
        for (count, site) in [
            (lost, LossSite::EtwBuffers),
            (capture.malformed_count, LossSite::EtwPayload),
        ] {
            if count > 0 {
                engine.observe(Observation::Lost {
                    at: clock.moment,
                    count,
                    site,
                });
            }
        }
        Self {
            engine,
            tracker,
            model: Model::new(roots, containers),
            clock,
            last_scan: clock.moment,
            summary: Summary::default(),
        }
    }

    fn observe(&mut self, mut observation: Observation) {
        if let Observation::Call(call) | Observation::RemovalRefused(call) = &mut observation {
            self.model.excuse(call);
        }
        if let Observation::Call(call)
        | Observation::Unanswered(call)
        | Observation::RemovalRefused(call) = &observation
        {
            self.summary.call_count += 1;
            if self.model.is_ownerless_layer(&call.path) {
                self.summary.ownerless_call_count += 1;
                if call.error.is_some_and(Errno::may_mean_in_use) {
                    self.summary.ownerless_refusal = Some(call.clone());
                }
            }
            if self.model.meet(call) {
                self.summary.pod_count += 1;
                self.engine.set_survey(self.model.survey(self.clock));
            }
            self.model.follow(&observation);
        }
        self.engine.observe(observation);
        if self.engine.urgency() == Urgency::Now {
            self.scan();
        }
    }

    /// Makes the scans that a watcher would have made by then.
    fn wait_until(&mut self, moment: Moment) {
        for _ in 0..MAX_SCANS_IN_A_SILENCE {
            let interval = Duration::from_millis(match self.engine.urgency() {
                Urgency::Now | Urgency::Retry => 100,
                Urgency::Soon => 500,
                Urgency::Routine => 2000,
                Urgency::Idle => break,
            });
            let due = (self.last_scan + interval).max(self.clock.moment);
            if due > moment {
                break;
            }
            self.advance(due);
            self.scan();
        }
        self.advance(moment);
    }

    fn advance(&mut self, moment: Moment) {
        if moment > self.clock.moment {
            let wall = self.clock.wall_time(moment);
            self.clock = Clock { moment, wall };
        }
    }

    fn scan(&mut self) {
        self.engine.begin_scan();
        self.engine.set_survey(self.model.survey(self.clock));
        let inspection = self
            .model
            .inspect(&self.engine.plan(), &self.tracker, self.clock.moment);
        self.engine.tick(self.clock);
        self.engine.diagnose(inspection, self.clock.moment);
        self.last_scan = self.clock.moment;
    }
}

/// A process that is older than the capture is named when it is listed or exits, which may be
/// after its calls.
fn introduce_processes(events: &[Event], tracker: &mut Tracker) {
    let mut first_names = HashMap::new();
    for event in events {
        match &event.body {
            Body::Process(ProcessEvent::Started { pid, .. }) => {
                first_names.entry(*pid).or_insert(None)
            }
            Body::Process(
                ProcessEvent::Listed { pid, name } | ProcessEvent::Stopped { pid, name },
            ) => first_names.entry(*pid).or_insert(Some(name)),
            _ => continue,
        };
    }
    for (pid, name) in first_names {
        if let Some(name) = name {
            tracker.processes.introduce(pid, name);
        }
    }
}
