//! The teardown state machine: which events bound which phase.
//!
//! Nothing on the node says "this pod is being deleted". A signal, an exit and a
//! rootfs umount are also a restart, and files come and go in a live volume. So
//! events are noted at once but only count as a teardown in hindsight, and are
//! dropped when a container starts or when nothing follows them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracer_core::model::record::StartMarker;
use tracer_core::model::{
    Errno, Interval, Moment, Name, Obstacle, Op, Phase, Pid, Span, VolumeType,
};
use tracer_core::node::layout::{Area, Place};
use tracer_core::node::observation::{Call, Signal};
use tracer_core::node::os::Os;

use crate::thresholds::{API_LAG, REMOVAL_GAP, STEP_GAP};

/// How strongly the traced calls say that this is a teardown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    #[default]
    None,
    /// A call that a pod's start can also make: a failed mount is cleaned up, and a
    /// subPath is mounted anew.
    Likely,
    Certain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeTimes {
    pub span: Span,
    pub kind: Option<VolumeType>,
    /// Its mount or directory has gone, so `span` has a real end.
    pub has_ended: bool,
    pub is_removed: bool,
    pub is_announced: bool,
}

/// What a pod has on the node that only a traced call shows going.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mounted {
    pub seen: Option<Moment>,
    pub has_rootfs: bool,
    pub volumes: usize,
}

/// The daemon keeps it across upgrades, so a field that is renamed is forgotten then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    requested: Option<Moment>,
    stop: Option<Moment>,
    /// The processes that were asked to stop and have not.
    awaited: BTreeMap<Pid, Moment>,
    /// Every signal so far was one that a container can get for other reasons, such as SIGQUIT.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_stop_doubtful: bool,
    /// When a container that had been asked to stop was first killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    killed: Option<Moment>,
    last_exit: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    object_removed: Option<Moment>,
    /// When kubelet first turned to each CSI volume's driver.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    unpublishing: BTreeMap<Name, Moment>,
    rootfs: Option<Span>,
    is_rootfs_busy: bool,
    sandbox: Option<Span>,
    pub volumes: BTreeMap<Name, VolumeTimes>,
    pub cgroup_removed: Option<Moment>,
    pub directory_removed: Option<Moment>,
    /// When podhold noticed a teardown whose first steps it had not traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noticed: Option<Moment>,
    pub sign: Sign,
    /// When a step last succeeded.
    pub progress: Option<Moment>,
    /// The latest phase that has had its record.
    pub announced: Option<Phase>,
    /// The start that its first record gave.
    pub pinned_start: Option<Timestamp>,
}

fn extend(span: &mut Option<Span>, more: Span) {
    *span = Some(span.map_or(more, |span| span.union(more)));
}

impl Timeline {
    pub fn requested(&self) -> Option<Moment> {
        self.requested
    }

    /// Of a teardown that was requested, only its start.
    pub fn request_alone(&self) -> Option<Self> {
        let (start, _) = self.requested.and(self.start())?;
        Some(Self {
            requested: Some(start),
            pinned_start: self.pinned_start,
            ..Self::default()
        })
    }

    /// When each process that is still awaited was asked to stop.
    pub fn awaited(&self) -> &BTreeMap<Pid, Moment> {
        &self.awaited
    }

    /// Whether a container is known to have been asked to stop, and has not.
    pub fn is_stopping(&self) -> bool {
        !self.awaited.is_empty() && !self.is_stop_doubtful
    }

    /// Forgets signals from before `limit` that no teardown followed. The runtime would have
    /// sent SIGKILL by now, so they were not its own.
    pub fn forget_survived_signals(&mut self, limit: Moment) {
        let is_survived = self.awaited.values().max().is_some_and(|at| *at < limit);
        if is_survived && self.requested.is_none() && self.sign != Sign::Certain {
            *self = Self::default();
        }
    }

    pub fn has_been_signalled(&self) -> bool {
        self.stop.is_some()
    }

    /// Whether there is more to it than the exits of `exec` probes.
    pub fn has_stop(&self) -> bool {
        self.sandbox.is_some() || self.start().is_some()
    }

    /// Whether all of this was seen to go.
    pub fn has_removed(&self, mounted: Mounted) -> bool {
        let ended = self.volumes.values().filter(|times| times.has_ended);
        (self.rootfs.is_some() || !mounted.has_rootfs)
            && !self.is_rootfs_busy
            && ended.count() >= mounted.volumes
            && self.noticed.is_none()
    }

    /// Moves every moment to another clock.
    pub fn convert(&mut self, convert: impl Fn(Moment) -> Moment) {
        let Self {
            requested,
            stop,
            awaited,
            is_stop_doubtful: _,
            killed,
            object_removed,
            unpublishing,
            last_exit,
            rootfs,
            is_rootfs_busy: _,
            sandbox,
            volumes,
            cgroup_removed,
            directory_removed,
            noticed,
            sign: _,
            progress,
            announced: _,
            pinned_start: _,
        } = self;
        let spans = rootfs
            .iter_mut()
            .chain(sandbox)
            .chain(volumes.values_mut().map(|times| &mut times.span));
        [
            requested,
            stop,
            killed,
            object_removed,
            last_exit,
            cgroup_removed,
            directory_removed,
            noticed,
            progress,
        ]
        .into_iter()
        .flatten()
        .chain(awaited.values_mut())
        .chain(unpublishing.values_mut())
        .chain(spans.flat_map(|span| [&mut span.start, &mut span.end]))
        .for_each(|moment| *moment = convert(*moment));
    }

    fn advance(&mut self, at: Moment) {
        self.progress = self.progress.max(Some(at));
    }

    /// Drops events that no teardown followed.
    fn drop_if_stale(&mut self, at: Moment) {
        if self.requested.is_some() || self.sign == Sign::Certain {
            return;
        }
        if !self.may_go_on(at) {
            *self = Self::default();
        }
    }

    /// Whether a next step could still belong with the events so far.
    pub fn may_go_on(&self, at: Moment) -> bool {
        let is_waiting = !self.awaited.is_empty() || self.is_rootfs_busy;
        is_waiting || self.progress.is_some_and(|last| at.since(last) <= STEP_GAP)
    }

    /// Volumes go only after the containers, so earlier calls on them were something else.
    fn drop_volume_calls(&mut self) {
        if self.sign != Sign::Certain {
            self.volumes.clear();
            self.sign = Sign::None;
        }
    }

    pub fn request(&mut self, at: Moment) {
        if self.requested.is_some() {
            return;
        }
        let is_older = match self.start() {
            Some((start, _)) => start < at - API_LAG,
            None => self.pinned_start.is_some(),
        };
        // An eviction or completion that is still under way keeps its start.
        if is_older && self.sign != Sign::Certain {
            *self = Self::default();
        }
        self.requested = Some(at);
        self.advance(at);
    }

    pub fn signal_container(&mut self, signal: &Signal) {
        let at = signal.at;
        let is_unprompted_kill = signal.is_kill && self.stop.is_none() && self.requested.is_none();
        if is_unprompted_kill {
            return;
        }
        // kubelet sends one stop signal for each attempt, to all main containers at once.
        let earlier = self.awaited.get(&signal.target.pid);
        let is_late = |first: &Moment| at.since(*first) > STEP_GAP;
        let was_survived =
            (earlier.is_some() && signal.is_term) || self.stop.as_ref().is_some_and(is_late);
        let is_new_attempt = earlier.is_some_and(is_late)
            || (self.is_stop_doubtful && was_survived)
            || self.stop.is_some_and(|stop| signal.target_started > stop);
        if is_new_attempt && !signal.is_kill && self.requested.is_none() {
            *self = Self::default();
        }
        self.drop_if_stale(at);
        self.drop_volume_calls();
        if signal.is_kill && self.awaited.contains_key(&signal.target.pid) {
            self.killed.get_or_insert(at);
        }
        if !signal.is_kill {
            self.is_stop_doubtful =
                !signal.is_term && (self.stop.is_none() || self.is_stop_doubtful);
            self.stop.get_or_insert(at);
            self.awaited.entry(signal.target.pid).or_insert(at);
            self.advance(at);
        }
    }

    pub fn container_exit(&mut self, at: Moment, pid: Pid) {
        self.drop_if_stale(at);
        let was_awaited = self.awaited.remove(&pid).is_some();
        // Once the sandbox or the volumes go, what exits is a stray.
        if self.sandbox.is_none() && self.sign != Sign::Certain {
            self.drop_volume_calls();
            self.last_exit = Some(at);
        }
        // Probes come and go while a container ignores its signal.
        if was_awaited || self.awaited.is_empty() {
            self.advance(at);
        }
    }

    pub fn signal_sandbox(&mut self, at: Moment) {
        if self.sandbox.is_none() {
            self.drop_if_stale(at);
            self.drop_volume_calls();
            self.sandbox = Some(Span::at(at));
            self.advance(at);
        }
    }

    pub fn sandbox_exit(&mut self, at: Moment) {
        if self.sandbox.is_some() {
            extend(&mut self.sandbox, Span::at(at));
            self.advance(at);
        }
    }

    pub fn remove_cgroup(&mut self, at: Moment) {
        self.sign = Sign::Certain;
        self.cgroup_removed = Some(at);
        self.advance(at);
    }

    pub fn remove_object(&mut self, at: Moment) {
        self.object_removed = self.requested.and(Some(at));
    }

    /// A CSI driver can be at work for long before its first call on the volume. kubelet reads
    /// the volume's state just before it asks the driver, so that is where the clock starts.
    pub fn kubelet_call(&mut self, call: &Call, place: &Place) {
        let reads_state = call.op == Op::Open && call.path.file_name() == b"vol_data.json";
        if let Some(name) = place
            .area
            .volume_name()
            .filter(|_| reads_state && self.sandbox.is_some())
        {
            self.unpublishing
                .entry(name.clone())
                .or_insert(call.span.start);
        }
    }

    /// `is_by_node` says that the caller is in kubelet's mount namespace. An umount
    /// in another may concern only that namespace's copy.
    pub fn call(&mut self, call: &Call, place: &Place, is_by_node: bool, os: Os) {
        if os == Os::Windows && matches!(place.area, Area::Layer(_)) {
            return self.layer_call(call, place);
        }
        let found_nothing = matches!(call.error, Some(Errno::NO_ENTRY | Errno::INVALID))
            || call.error.is_some_and(Errno::is_not_found);
        if found_nothing || !matches!(call.op, Op::Umount | Op::Unlink) {
            return;
        }
        let succeeded = call.error.is_none();
        let is_on_top = call.path == place.top;
        match (&place.area, call.op) {
            (Area::Rootfs(_), Op::Umount) if is_on_top => self.rootfs_call(call),
            (Area::Netns, Op::Umount) if succeeded => extend(&mut self.sandbox, call.span),
            (Area::PodDir, Op::Unlink) if succeeded && is_on_top => {
                self.sign = Sign::Certain;
                self.directory_removed = Some(call.span.end);
            }
            (area, _) => match area.volume_name() {
                Some(name) => self.volume_call(name, call, place, is_by_node),
                None => return,
            },
        }
        if succeeded {
            self.advance(call.span.end);
        }
    }

    fn rootfs_call(&mut self, call: &Call) {
        let succeeded = call.error.is_none();
        self.drop_if_stale(call.span.start);
        let span = if succeeded {
            call.span
        } else {
            Span::at(call.span.start)
        };
        if succeeded || self.rootfs.is_none() {
            extend(&mut self.rootfs, span);
        }
        self.is_rootfs_busy = !succeeded;
    }

    /// On Windows a rootfs goes as its disk is detached, and its layer renamed and removed.
    fn layer_call(&mut self, call: &Call, place: &Place) {
        let is_step = match call.op {
            Op::VhdDetach => true,
            Op::Rename | Op::Unlink => call.path == place.top,
            _ => false,
        };
        if is_step && call.error.is_none_or(Errno::may_mean_in_use) {
            self.rootfs_call(call);
            if call.error.is_none() {
                self.advance(call.span.end);
            }
        }
    }

    fn volume_call(&mut self, name: &Name, call: &Call, place: &Place, is_by_node: bool) {
        let is_volume = matches!(place.area, Area::Volume(_) | Area::BlockDevice(_));
        let is_umount = call.op == Op::Umount && Some(&call.path) == place.mount_point().as_ref();
        let is_removal = call.op == Op::Unlink && is_volume && call.path == place.top;
        let obstacle = call.error.and_then(Errno::obstacle);
        let is_refused = matches!(
            obstacle,
            Some(Obstacle::Busy | Obstacle::Refused | Obstacle::InUse)
        );

        if self.sign == Sign::None && self.requested.is_none() {
            let is_recent =
                |times: &VolumeTimes| call.span.start.since(times.span.end) <= REMOVAL_GAP;
            self.volumes.retain(|_, times| is_recent(times));
        }
        if is_umount && is_volume && is_by_node {
            self.sign = Sign::Certain;
        } else if is_umount || is_removal || is_refused {
            self.sign = self.sign.max(Sign::Likely);
        }

        let times = self.volumes.entry(name.clone()).or_insert(VolumeTimes {
            span: call.span,
            kind: None,
            has_ended: false,
            is_removed: false,
            is_announced: false,
        });
        // What is left of a removed volume goes with the pod's directory.
        if times.is_removed {
            return;
        }
        let asked = self
            .unpublishing
            .get(name)
            .map_or(call.span, |at| Span::at(*at));
        times.span = times.span.union(call.span).union(asked);
        if let Area::Volume(volume) = &place.area {
            times.kind = Some(volume.kind.clone());
        }
        if call.error.is_none() {
            times.has_ended |= is_removal || (is_umount && is_volume);
            times.is_removed = is_removal;
        }
    }

    fn first_volume_call(&self) -> Option<Moment> {
        // Leftovers that go with the pod's directory are no volume's teardown.
        let counts = |times: &&VolumeTimes| {
            times.has_ended || times.kind.is_some() || self.directory_removed.is_none()
        };
        let calls = self.volumes.values().filter(counts);
        calls
            .map(|times| times.span.start)
            .min()
            .filter(|_| self.sign != Sign::None)
    }

    pub fn start(&self) -> Option<(Moment, StartMarker)> {
        // The request caused the signal, even where podhold heard of it later.
        if let Some(requested) = self.requested {
            let starts = [self.stop, self.first_call()].into_iter().flatten();
            return Some((
                starts.fold(requested, Moment::min),
                StartMarker::DeleteRequest,
            ));
        }
        let stop = self.stop.map(|at| (at, StartMarker::StopSignal));
        let call = self.first_call().map(|at| (at, StartMarker::TeardownCall));
        let noticed = self.noticed.map(|at| (at, StartMarker::TeardownCall));
        let starts = [stop, call, noticed].into_iter().flatten();
        starts.min_by_key(|(at, _)| *at)
    }

    fn first_call(&self) -> Option<Moment> {
        let rootfs = self.rootfs.map(|span| span.start);
        rootfs.into_iter().chain(self.first_volume_call()).min()
    }

    /// The phases that have been seen, in order.
    pub fn phases(&self) -> Vec<(Phase, Span)> {
        let Some((start, _)) = self.start() else {
            return Vec::new();
        };
        let between = |start: Moment, end: Option<Moment>| {
            end.filter(|end| *end >= start)
                .map(|end| Span { start, end })
        };
        let ended_volumes = self.volumes.values().filter(|times| times.has_ended);
        let last_volume = ended_volumes.map(|times| times.span.end).max();
        let sandbox = self
            .sandbox
            .and_then(|span| between(span.start.max(start), Some(span.end)));
        let overlapping = [
            (Phase::Containers, between(start, self.last_exit)),
            (Phase::Rootfs, self.rootfs),
            (Phase::Sandbox, sandbox),
            (
                Phase::Volumes,
                self.first_volume_call()
                    .and_then(|first| between(first, last_volume)),
            ),
        ];
        let mut phases: Vec<(Phase, Span)> = overlapping
            .into_iter()
            .filter_map(|(phase, span)| Some((phase, span?)))
            .collect();
        for (phase, end) in [
            (Phase::Cgroup, self.cgroup_removed),
            (Phase::PodDir, self.directory_removed),
        ] {
            let before = phases
                .iter()
                .map(|(_, span)| span.end)
                .max()
                .unwrap_or(start);
            phases.extend(end.filter(|end| *end >= start).map(|end| {
                (
                    phase,
                    Span {
                        start: before.min(end),
                        end,
                    },
                )
            }));
        }
        phases
    }

    pub fn intervals(&self) -> impl Iterator<Item = (Interval, Duration)> {
        let requested = self.requested.and(self.start()).map(|(start, _)| start);
        let bounds = [
            (Interval::PreStop, requested, self.stop),
            (Interval::Sigterm, self.stop, self.killed.or(self.last_exit)),
            (Interval::Sigkill, self.killed, self.last_exit),
            (Interval::UntilObjectGone, requested, self.object_removed),
        ];
        bounds
            .into_iter()
            .filter_map(|(interval, start, end)| Some((interval, end?.since(start?))))
    }

    /// The last phase that later events show to be over.
    pub fn last_phase_over(&self) -> Option<Phase> {
        if self.cgroup_removed.is_some() {
            Some(Phase::Volumes)
        } else if self.first_volume_call().is_some() {
            Some(Phase::Sandbox)
        } else {
            self.sandbox.map(|_| Phase::Containers)
        }
    }
}
