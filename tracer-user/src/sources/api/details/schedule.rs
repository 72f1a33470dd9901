//! How often a node may put the engine's questions to the API server.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tracer_core::node::observation::ClusterQuestions;

/// The same questions are asked again after this long, which is about how often a Lease is renewed.
const PERIOD: Duration = Duration::from_secs(10);
/// New questions are asked at once, up to this many times in a period.
const MOST_IN_A_PERIOD: usize = 3;

#[derive(Default)]
pub struct Schedule {
    last: ClusterQuestions,
    /// When questions were asked within the last period, oldest first.
    recent: VecDeque<Instant>,
}

impl Schedule {
    /// Whether to answer `questions` now. If so, it counts them as asked.
    pub fn admit(&mut self, questions: &ClusterQuestions, now: Instant) -> bool {
        self.recent
            .retain(|asked| now.duration_since(*asked) < PERIOD);
        let is_new = *questions != self.last;
        // The answer to no questions takes no request, and withdraws the last one.
        if *questions == ClusterQuestions::default() {
            self.last = ClusterQuestions::default();
            return is_new;
        }
        let is_due = self.recent.is_empty() || (is_new && self.recent.len() < MOST_IN_A_PERIOD);
        if is_due {
            self.last = questions.clone();
            self.recent.push_back(now);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn questions(lease: bool, webhooks: bool) -> ClusterQuestions {
        ClusterQuestions {
            lease,
            webhooks,
            ..ClusterQuestions::default()
        }
    }

    /// The seconds of a minute at which the questions are admitted.
    fn admitted(at: impl Fn(u64) -> ClusterQuestions) -> Vec<u64> {
        let (mut schedule, start) = (Schedule::default(), Instant::now());
        let admit =
            |second: &u64| schedule.admit(&at(*second), start + Duration::from_secs(*second));
        (0..60).filter(admit).collect()
    }

    #[test]
    fn nothing_is_asked_without_a_question() {
        assert_eq!(admitted(|_| questions(false, false)), [0; 0]);
    }

    #[test]
    fn a_standing_question_is_refreshed_and_its_answer_is_withdrawn_at_once() {
        assert_eq!(
            admitted(|second| questions(second < 25, false)),
            [0, 10, 20, 25]
        );
    }

    #[test]
    fn questions_that_keep_changing_are_limited() {
        let seconds = admitted(|second| questions(true, second % 2 == 0));
        assert_eq!(seconds[..3], [0, 1, 2]);
        let mut windows = seconds.windows(MOST_IN_A_PERIOD + 1);
        assert!(
            windows.all(|it| it[MOST_IN_A_PERIOD] - it[0] >= PERIOD.as_secs()),
            "{seconds:?}"
        );
    }
}
