//! When to scan present state, and the stages of one scan.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};
use tracer_core::node::observation::{Inspection, Survey};
use tracer_core::node::source::Scanner;
use tracer_diagnosis::{Engine, Mode, Urgency};

use super::round::{Pace, Round, joined};
use crate::cli::RequestTimeout;
use crate::platform::{self, LocalNode};
use crate::sources::Source;

pub struct Scans {
    pub sources: Vec<Box<dyn Source>>,
    /// The tracer tells when the node changes, so the clock is only a fallback.
    pub hears_changes: bool,
    mode: Mode,
    scanner: Arc<Mutex<Box<dyn Scanner>>>,
    stage: Stage,
    after_survey: Round,
    before_inspection: Round,
    /// When the last scan began, and how long it took.
    began: Instant,
    took: Option<Duration>,
    /// The CPU time that podhold had used when it began, and how much it then used.
    cpu_before: Duration,
    cpu: Duration,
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
    pub fn new(
        node: &LocalNode,
        sources: Vec<Box<dyn Source>>,
        mode: Mode,
        timeout: RequestTimeout,
    ) -> Self {
        Self {
            scanner: Arc::new(Mutex::new(node.scanner())),
            sources,
            mode,
            stage: Stage::Idle,
            after_survey: Round::first(timeout),
            before_inspection: Round::second(timeout),
            began: Instant::now(),
            took: None,
            hears_changes: false,
            cpu_before: Duration::ZERO,
            cpu: Duration::ZERO,
        }
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }

    pub fn age(&self) -> Duration {
        if self.is_under_way() {
            self.began.elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// Does nothing if a scan is under way.
    pub fn begin(&mut self, engine: &mut Engine) {
        if !self.is_under_way() {
            engine.begin_scan();
            (self.began, self.cpu_before) = (Instant::now(), platform::cpu_time());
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
                // No answer could be used, and the logs may be on the same disk.
                if survey.stall.is_some() {
                    engine.set_survey(survey);
                    self.stage = Stage::Inspected(Box::default());
                    return Progress::Surveyed;
                }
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
            self.cpu = platform::cpu_time().saturating_sub(self.cpu_before);
        }
    }

    /// On a large node, scans that are not urgent take a bounded share of one CPU.
    fn next_scan(&self, urgency: Urgency) -> Instant {
        let paced = |times_its_cost, [least, most]: [u64; 2]| {
            let [least, most] = [least, most].map(Duration::from_secs);
            self.began + (self.cpu * times_its_cost).clamp(least, most)
        };
        match urgency {
            Urgency::Routine if self.hears_changes => return paced(100, [2, 60]),
            Urgency::Idle if self.hears_changes => return paced(1000, [5, 120]),
            _ => {}
        }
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
