//! When to look at present state, and the stages of one look.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracer_core::observation::{Inspection, Observation, Runtime, Survey};
use tracer_core::source::Scanner;
use tracer_core::{Engine, Mode, Urgency};

use crate::platform::{self, Node};
use crate::sources::{Question, RUNTIME_DEADLINE, ask_runtime};

/// How long a live look waits for the runtime, before it goes on with its last answer.
const RUNTIME_WAIT: Duration = Duration::from_millis(50);
/// A busy runtime is slow at times, and a watcher can afford to wait before it blames it.
const PATIENT_RUNTIME_DEADLINE: Duration = Duration::from_secs(5);

pub struct Looks {
    node: Node,
    mode: Mode,
    scanner: Arc<Mutex<Box<dyn Scanner>>>,
    stage: Stage,
    /// It may outlast the look that asked.
    runtime_answer: Option<JoinHandle<Runtime>>,
    is_runtime_silent: bool,
    /// When the last look began, and how long it took.
    began: Instant,
    took: Option<Duration>,
}

enum Stage {
    Resting,
    Surveying(JoinHandle<Survey>),
    AwaitingRuntime { until: Instant },
    Surveyed,
    Inspecting(JoinHandle<Inspection>),
    Inspected(Box<Inspection>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Other,
    Surveyed,
    /// [`Looks::conclude`] is due.
    Inspected,
}

impl Looks {
    pub fn new(node: Node, mode: Mode) -> Self {
        Self {
            scanner: Arc::new(Mutex::new(node.scanner())),
            node,
            mode,
            stage: Stage::Resting,
            runtime_answer: None,
            is_runtime_silent: false,
            began: Instant::now(),
            took: None,
        }
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, Stage::Resting)
    }

    /// Does nothing if a look is under way.
    pub fn begin(&mut self, engine: &mut Engine) {
        if !self.is_under_way() {
            engine.begin_look();
            self.began = Instant::now();
            self.stage = Stage::Surveying(self.scan(|scanner| scanner.survey()));
        }
    }

    /// Waits for the next stage. Cancelling it loses nothing.
    pub async fn advance(&mut self, engine: &mut Engine) -> Progress {
        match &mut self.stage {
            Stage::Resting => {
                sleep_until(self.next_look(engine.urgency())).await;
                self.begin(engine);
            }
            Stage::Surveying(survey) => {
                let survey = joined(survey).await;
                let until = Instant::now() + self.ask_runtime(&survey, engine);
                self.stage = Stage::AwaitingRuntime { until };
                engine.set_survey(survey);
            }
            Stage::AwaitingRuntime { until } => {
                if let Some(answer) = &mut self.runtime_answer
                    && let Ok(runtime) = timeout_at(*until, joined(answer)).await
                {
                    self.note_runtime(runtime, engine);
                }
                self.stage = Stage::Surveyed;
                return Progress::Surveyed;
            }
            Stage::Surveyed => {
                let plan = engine.plan();
                self.stage = Stage::Inspecting(self.scan(move |scanner| scanner.inspect(&plan)));
            }
            Stage::Inspecting(inspection) => {
                self.stage = Stage::Inspected(Box::new(joined(inspection).await));
                return Progress::Inspected;
            }
            Stage::Inspected(_) => return Progress::Inspected,
        }
        Progress::Other
    }

    pub fn conclude(&mut self, engine: &mut Engine) {
        if let Stage::Inspected(inspection) = std::mem::replace(&mut self.stage, Stage::Resting) {
            let clock = platform::clock();
            engine.tick(clock);
            engine.diagnose(*inspection, clock.moment);
            self.took = Some(self.began.elapsed());
        }
    }

    /// On a large node, looks that are not urgent take a bounded share of one CPU.
    fn next_look(&self, urgency: Urgency) -> Instant {
        let (interval_ms, times_its_cost) = match urgency {
            Urgency::Now => (0, 1),
            Urgency::Retry => (100, 2),
            Urgency::Soon => (500, 4),
            Urgency::Routine => (2000, 10),
            Urgency::Idle => (5000, 20),
        };
        // One that waited for a dead server was slow, but not costly.
        let cost = self
            .took
            .unwrap_or_default()
            .min(Duration::from_millis(500));
        self.began + Duration::from_millis(interval_ms).max(cost * times_its_cost)
    }

    fn scan<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn Scanner) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let scanner = Arc::clone(&self.scanner);
        spawn_blocking(move || read(&mut **scanner.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Returns how long this look should wait for the answer.
    fn ask_runtime(&mut self, survey: &Survey, engine: &mut Engine) -> Duration {
        let late = self.runtime_answer.as_mut();
        if let Some(runtime) = late.and_then(|answer| joined(answer).now_or_never()) {
            self.note_runtime(runtime, engine);
        }
        let is_live = self.mode == Mode::Live && self.took.is_some();
        let deadline = match is_live {
            true => PATIENT_RUNTIME_DEADLINE,
            false => RUNTIME_DEADLINE,
        };
        self.runtime_answer.get_or_insert_with(|| {
            let question = Question::after(survey, deadline);
            tokio::spawn(ask_runtime(self.node.clone(), question))
        });
        match is_live || self.is_runtime_silent {
            true => RUNTIME_WAIT,
            false => deadline * 2,
        }
    }

    fn note_runtime(&mut self, runtime: Runtime, engine: &mut Engine) {
        self.runtime_answer = None;
        self.is_runtime_silent = matches!(runtime, Runtime::Silent { .. });
        engine.observe(Observation::Runtime(runtime));
    }
}

/// These tasks are never aborted, so they fail only by a panic.
async fn joined<T>(task: &mut JoinHandle<T>) -> T {
    task.await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
