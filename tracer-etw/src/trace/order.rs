//! Puts a session's events back in the order of their times. Each processor has its own buffers.

use std::time::{Duration, Instant};

use crate::event::Event;

/// Events wait here until the buffers of every processor have been flushed once more.
#[derive(Default)]
pub struct Reorder {
    waiting: Vec<(Instant, Event)>,
}

impl Reorder {
    pub fn push(&mut self, arrived: Instant, event: Event) {
        self.waiting.push((arrived, event));
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    /// The events that have waited for this long, and all that happened before them.
    pub fn take(&mut self, now: Instant, wait: Duration) -> Vec<Event> {
        let waiting = self.waiting.iter();
        let ripe = waiting.filter(|(arrived, _)| now.saturating_duration_since(*arrived) >= wait);
        let Some(last) = ripe.map(|(_, event)| event.at).max() else {
            return Vec::new();
        };
        let due = self.waiting.extract_if(.., |(_, event)| event.at <= last);
        let mut due: Vec<Event> = due.map(|(_, event)| event).collect();
        due.sort_by_key(|event| event.at);
        due
    }
}

#[cfg(test)]
mod tests {
    use tracer_core::model::{Moment, Pid};

    use super::*;
    use crate::event::{Body, FileEvent, Irp, Status};

    #[test]
    fn a_result_that_arrives_before_its_request_follows_it() {
        let (start, wait) = (Instant::now(), Duration::from_millis(300));
        let mut order = Reorder::default();
        for (delay, at) in [(0, 20), (200, 10), (200, 30)] {
            let body = Body::File(FileEvent::Ended {
                irp: Irp(1),
                status: Status::SUCCESS,
            });
            let (at, pid) = (Moment(at), Pid(8));
            order.push(
                start + Duration::from_millis(delay),
                Event { at, pid, body },
            );
        }
        let mut times = |now| Vec::from_iter(order.take(now, wait).iter().map(|it| it.at.0));
        assert_eq!(times(start + wait / 2), [0; 0]);
        assert_eq!(times(start + wait), [10, 20]);
        assert_eq!(times(start + wait * 2), [30]);
    }
}
