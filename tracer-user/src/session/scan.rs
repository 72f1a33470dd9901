//! When to scan present state, and the stages of one scan.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};
use tracer_core::node::observation::{Inspection, Survey};
use tracer_core::node::source::Scanner;
use tracer_core::{Engine, Mode, Urgency};

use super::round::{Pace, Round, joined};
use crate::platform::{self, LocalNode};
use crate::sources::Source;

pub struct Scans {
    pub sources: Vec<Box<dyn Source>>,
    mode: Mode,
    scanner: Arc<Mutex<Box<dyn Scanner>>>,
    stage: Stage,
    after_survey: Round,
    before_inspection: Round,
    /// When the last scan began, and how long it took.
    began: Instant,
    took: Option<Duration>,
}

enum Stage {
    Idle,
    Surveying(JoinHandle<Survey>),
    FirstRound,
    Surveyed,
    SecondRound,
    Inspecting(JoinHandle<Inspection>),
    Inspected(Box<Inspection>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Other,
    Surveyed,
    /// [`Scans::conclude`] is due.
    Inspected,
}

impl Scans {
    pub fn new(node: &LocalNode, sources: Vec<Box<dyn Source>>, mode: Mode) -> Self {
        Self {
            scanner: Arc::new(Mutex::new(node.scanner())),
            sources,
            mode,
            stage: Stage::Idle,
            after_survey: Round::first(),
            before_inspection: Round::second(),
            began: Instant::now(),
            took: None,
        }
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }

    /// Does nothing if a scan is under way.
    pub fn begin(&mut self, engine: &mut Engine) {
        if !self.is_under_way() {
            engine.begin_scan();
            self.began = Instant::now();
            self.stage = Stage::Surveying(self.scan(|scanner| scanner.survey()));
        }
    }

    /// Waits for the next stage. Cancelling it loses nothing.
    pub async fn advance(&mut self, engine: &mut Engine) -> Progress {
        let pace = self.pace();
        match &mut self.stage {
            Stage::Idle => {
                sleep_until(self.next_scan(engine.urgency())).await;
                self.begin(engine);
            }
            Stage::Surveying(survey) => {
                let survey = joined(survey).await;
                self.after_survey.deliver_late_answers(engine);
                self.after_survey
                    .ask(&mut self.sources, pace, |source, deadline| {
                        source.after_survey(&survey, deadline)
                    });
                engine.set_survey(survey);
                self.stage = Stage::FirstRound;
            }
            Stage::FirstRound => {
                self.after_survey.collect(engine).await;
                self.stage = Stage::Surveyed;
                return Progress::Surveyed;
            }
            Stage::Surveyed => {
                self.before_inspection.deliver_late_answers(engine);
                self.before_inspection
                    .ask(&mut self.sources, pace, |source, deadline| {
                        source.before_inspection(engine, deadline)
                    });
                self.stage = Stage::SecondRound;
            }
            Stage::SecondRound => {
                self.before_inspection.collect(engine).await;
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
        if let Stage::Inspected(inspection) = std::mem::replace(&mut self.stage, Stage::Idle) {
            let clock = platform::clock();
            engine.tick(clock);
            engine.diagnose(*inspection, clock.moment);
            self.took = Some(self.began.elapsed());
        }
    }

    /// On a large node, scans that are not urgent take a bounded share of one CPU.
    fn next_scan(&self, urgency: Urgency) -> Instant {
        let (interval_ms, times_its_cost) = match urgency {
            Urgency::Now => (0, 1),
            Urgency::Retry => (100, 2),
            Urgency::Soon => (500, 4),
            Urgency::Routine => (2000, 10),
            Urgency::Idle => (5000, 20),
        };
        // A scan that waited for a dead server was slow, but not costly.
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

    fn pace(&self) -> Pace {
        let is_first_scan = self.took.is_none();
        if self.mode == Mode::Live && !is_first_scan {
            Pace::Background
        } else {
            Pace::Interactive
        }
    }
}
