//! Turning timelines into phase and teardown records.

use std::collections::VecDeque;

use tracer_core::model::record::{Body, PhaseRecord, Teardown};
use tracer_core::model::{Clock, Moment, Nanoseconds, Phase, PodUid, Reason, Span};

use super::Engine;
use crate::history::timeline::Sign;
use crate::thresholds::{CGROUP_REMOVAL, DIRECTORY_WAIT};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Seen,
    /// It is over, but its last events were lost.
    Missed,
    /// podhold stops first.
    NotYet,
}

/// The teardowns that have begun and have no record yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnderWay {
    pub all: usize,
    pub blocked: usize,
}

impl Engine {
    /// Also counts what may yet turn out to be a container's restart.
    pub fn under_way(&self) -> UnderWay {
        let mut under_way = UnderWay::default();
        for (uid, pod) in &self.pods {
            let timeline = &pod.history.timeline;
            let has_begun = pod.is_local && !pod.is_reported && timeline.start().is_some();
            if has_begun && (self.is_confirmed(uid) || timeline.may_go_on(self.clock.moment)) {
                under_way.all += 1;
                under_way.blocked += usize::from(pod.debouncer.is_blocked());
            }
        }
        under_way
    }

    /// Looks again at the teardowns whose record waits only for time to pass.
    pub(super) fn advance_waiting(&mut self, now: Moment) {
        let waiting = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.history.timeline.cgroup_removed.is_some() && !pod.is_reported);
        for uid in waiting.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.advance_teardown(&uid, now);
        }
    }

    /// Writes the teardowns that are under way, as podhold stops.
    pub fn finish(&mut self, clock: Clock) {
        self.clock = clock;
        let open = self.pods.keys().filter(|uid| self.is_confirmed(uid));
        for uid in open.cloned().collect::<Vec<_>>() {
            let timeline = &self.pods[&uid].history.timeline;
            let is_over = timeline.directory_removed.is_some()
                || (timeline.cgroup_removed.is_some() && timeline.requested().is_none());
            self.report(
                &uid,
                clock.moment,
                if is_over {
                    Ending::Seen
                } else {
                    Ending::NotYet
                },
            );
        }
    }

    /// Whether the events of a pod are known to be a teardown that has no record yet.
    pub(super) fn is_confirmed(&self, uid: &PodUid) -> bool {
        let Some(pod) = self
            .pods
            .get(uid)
            .filter(|pod| pod.is_local && !pod.is_reported)
        else {
            return false;
        };
        let object = self
            .node
            .api
            .pod(uid)
            .filter(|object| object.mirror_uid.is_none());
        let timeline = &pod.history.timeline;
        let has_calls = timeline.sign != Sign::None || timeline.has_been_signalled();
        match object {
            Some(object) if timeline.directory_removed.is_none() => object.reason().is_some(),
            _ => {
                timeline.sign == Sign::Certain
                    || timeline.requested().is_some()
                    || (pod.is_ending && has_calls)
            }
        }
    }

    /// Writes the records that a pod's timeline has become ready for.
    pub(super) fn advance_teardown(&mut self, uid: &PodUid, now: Moment) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let timeline = &pod.history.timeline;
        // A failure is diagnosed before the teardown that it was part of is closed.
        if pod.history.calls.awaits_review() {
            return;
        }
        let wait = match pod.reason {
            Some(Reason::Deleted | Reason::Other(_)) => None,
            Some(Reason::Completed | Reason::Evicted) => Some(CGROUP_REMOVAL),
            None => Some(DIRECTORY_WAIT),
        };
        let is_directory_gone = timeline.directory_removed.is_some();
        let ends_with_cgroup = timeline
            .cgroup_removed
            .zip(wait)
            .is_some_and(|(at, wait)| now.since(at) >= wait);
        if self.is_confirmed(uid) {
            self.announce(uid, timeline.last_phase_over());
            if is_directory_gone || ends_with_cgroup {
                self.report(uid, now, Ending::Seen);
            }
        }
        if is_directory_gone {
            self.close(uid, now);
        }
    }

    /// Forgets a teardown whose directory is gone, and clears its findings.
    pub(super) fn close(&mut self, uid: &PodUid, now: Moment) {
        self.set_findings(uid, Vec::new(), now);
        let has_object = self.node.api.pod(uid).is_some();
        let pod = self.pod(uid, now);
        let request = pod.history.timeline.request_alone().filter(|_| has_object);
        pod.begin_anew();
        // An object that outlasts the directory is still in the same teardown.
        if let Some(timeline) = request {
            (pod.history.timeline, pod.is_reported) = (timeline, true);
        }
        pod.history.calls.opens = VecDeque::new();
        pod.closed = Some(now);
    }

    /// Writes a record for each removed volume, and each phase up to `last`, once.
    fn announce(&mut self, uid: &PodUid, last: Option<Phase>) {
        let clock = self.clock;
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let timeline = &mut pod.history.timeline;
        let record = |phase, span: Span| PhaseRecord {
            phase,
            duration: Nanoseconds(span.duration()),
            started_at: clock.wall_time(span.start),
            volume: None,
            volume_type: None,
        };
        let mut records = Vec::new();
        if last > timeline.announced {
            let is_due = |phase: Phase| Some(phase) > timeline.announced && Some(phase) <= last;
            let phases = timeline
                .phases()
                .into_iter()
                .filter(|(phase, _)| is_due(*phase));
            records.extend(phases.map(|(phase, span)| (span.end, record(phase, span))));
            timeline.announced = last;
        }
        for (name, times) in timeline
            .volumes
            .iter_mut()
            .filter(|(_, times)| times.is_removed && !times.is_announced)
        {
            times.is_announced = true;
            let one_volume = PhaseRecord {
                volume: Some(name.clone()),
                volume_type: times.kind.clone(),
                ..record(Phase::Volumes, times.span)
            };
            records.push((times.span.end, one_volume));
        }
        records.sort_by_key(|(_, record)| (record.phase, record.volume.is_none()));
        for (end, record) in records {
            self.record(end, Some(uid), Body::Phase(record));
        }
    }

    pub(super) fn report(&mut self, uid: &PodUid, now: Moment, ending: Ending) {
        if ending != Ending::NotYet {
            self.announce(uid, Some(Phase::PodDir));
        }
        let clock = self.clock;
        self.pod(uid, now).is_reported = true;
        let pod = &self.pods[uid];
        let timeline = &pod.history.timeline;
        let Some((start, start_marker)) = timeline.start() else {
            return;
        };
        let seen_end = timeline.directory_removed.or(timeline.cgroup_removed);
        let end = seen_end.filter(|_| ending == Ending::Seen).unwrap_or(now);
        let phases = timeline.phases().into_iter();
        // An orphan's cgroup can go before its volumes.
        let end = phases.clone().fold(end, |end, (_, span)| end.max(span.end));
        let teardown = Teardown {
            duration: Nanoseconds(end.since(start)),
            phases: phases
                .map(|(phase, span)| (phase, Nanoseconds(span.duration())))
                .collect(),
            intervals: timeline
                .intervals()
                .map(|(it, took)| (it, Nanoseconds(took)))
                .collect(),
            drivers: pod.drivers.iter().cloned().collect(),
            started_at: clock.wall_time(start),
            start_marker,
            reason: pod.reason,
            complete: ending == Ending::Seen
                && !pod.history.began_untraced
                && !pod.is_interrupted
                && !self.has_missed_calls(pod, start),
            finished: ending != Ending::NotYet,
        };
        if pod.history.timeline.directory_removed.is_some() {
            self.set_findings(uid, Vec::new(), end);
        }
        self.record(end, Some(uid), Body::Teardown(teardown));
    }
}
