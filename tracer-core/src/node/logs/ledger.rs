//! Folds facts into what still stands. Facts are compared by their times, so their order hardly
//! matters, and every table is bounded.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};

use super::calendar::{Calendar, Stamp};
use super::fact::{self, About, Fact, Failure};
use super::{reason, scan};
use crate::model::{ContainerId, Gate, LogWriter, Name, PodName, PodUid};
use crate::node::observation::Operation;

pub const SECOND: i64 = 1_000_000;
/// kubelet logs one failed attempt in up to five lines, one right after the other.
const SAME_ATTEMPT: i64 = SECOND / 20;
/// The reconciler logs "started" after it has started an operation, which may have ended by then.
/// This is less than its shortest back-off.
const LATE_START: i64 = SECOND * 2 / 5;
/// A full table is cut to half of its size.
const MOST_OPERATIONS: usize = 8192;
const MOST_PODS: usize = 16_384;
const MOST_CONTAINERS: usize = 32_768;
const MOST_KERNEL_COMPLAINTS: usize = 4;
const LONGEST_ERROR: usize = 2048;

/// When a fact was logged.
#[derive(Clone, Copy, Debug)]
pub struct When {
    /// That of the last line that had a time, if this one has none.
    pub stamp: Option<Stamp>,
    pub is_dated: bool,
    /// How many messages were read before.
    pub position: u64,
    pub writer: LogWriter,
}

impl When {
    pub fn instant(self, calendar: &Calendar) -> i64 {
        self.stamp.map_or(0, |stamp| calendar.instant(stamp))
    }

    pub fn order(self, calendar: &Calendar) -> (i64, u64) {
        (self.instant(calendar), self.position)
    }

    /// Keeps the later of the two.
    fn update(self, slot: &mut Option<Self>, calendar: &Calendar) {
        if slot.is_none_or(|old| old.order(calendar) <= self.order(calendar)) {
            *slot = Some(self);
        }
    }
}

/// A run of failures. Its error is only read when a digest is made.
#[derive(Clone, Debug)]
pub struct Failures {
    pub error: String,
    pub count: u32,
    pub first: When,
    pub last: When,
    pub retry_at: Option<i64>,
    pub is_legacy: bool,
}

/// One operation on one subject.
#[derive(Clone, Debug)]
pub struct Attempts {
    pub operation: Operation,
    pub about: About,
    pub started: Option<When>,
    pub returned: Option<When>,
    pub succeeded: Option<When>,
    pub failures: Option<Box<Failures>>,
    position: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: Option<PodName>,
    /// For a pod that is filed under its name: the latest pod of that name.
    pub uid: Option<PodUid>,
    pub deletion_heard: Option<When>,
    pub restarting: Option<When>,
    pub removed: Option<When>,
    /// The furthest gate that it is beyond, and when that was last said.
    pub passed: Option<(Gate, When)>,
    position: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// The PersistentVolume's name, which kubelet gives when it mounts.
    pub name: Option<Box<str>>,
    /// When it was last detached, or wanted by a pod again.
    pub detached: Option<When>,
    pub wanted: Option<When>,
    position: u64,
}

#[derive(Clone, Debug)]
struct Owner {
    uid: Option<PodUid>,
    pod: Option<Box<PodName>>,
    position: u64,
}

/// The first and the last message of a writer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub first: Option<When>,
    pub last: Option<When>,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    hasher: RandomState,
    pub operations: HashMap<u64, Attempts>,
    pub pods: HashMap<PodUid, Pod>,
    /// What was said of a pod by its name alone.
    pub names: HashMap<u64, Pod>,
    volumes: HashMap<u64, Volume>,
    owners: HashMap<u64, Owner>,
    pub extents: BTreeMap<LogWriter, Extent>,
    pub kubelet_started: Option<When>,
    pub kernel: BTreeMap<Name, Name>,
    /// How many failures had to be forgotten.
    pub overflow: u64,
}

impl Ledger {
    fn key(&self, parts: impl Hash) -> u64 {
        self.hasher.hash_one(parts)
    }

    fn name_key(&self, pod: &PodName) -> u64 {
        self.key((&pod.namespace, &pod.name))
    }

    /// Runtimes shorten an id to twelve digits.
    fn container_key(&self, id: &ContainerId) -> u64 {
        self.key(scan::head(id.as_str(), 12))
    }

    fn operation_key(&self, operation: Operation, about: &About) -> u64 {
        let operation = operation as u8;
        match about {
            About {
                volume: Some(volume),
                uid,
                ..
            } => self.key((operation, uid, &volume.unique)),
            About {
                container: Some(id),
                ..
            } => self.key((operation, scan::head(id.as_str(), 12))),
            About { uid: Some(uid), .. } => self.key((operation, uid)),
            About { pod: Some(pod), .. } => self.key((operation, &pod.namespace, &pod.name)),
            About { image, .. } => self.key((operation, image)),
        }
    }

    pub fn attempts(&self, operation: Operation, about: &About) -> Option<&Attempts> {
        self.operations.get(&self.operation_key(operation, about))
    }

    pub fn volume(&self, about: &About) -> Option<&Volume> {
        self.volumes.get(&self.key(&about.volume.as_ref()?.unique))
    }

    /// What is known of the pod by its UID, or else by its name.
    pub fn pod(&self, about: &About) -> Option<&Pod> {
        match &about.uid {
            Some(uid) => self.pods.get(uid),
            None => self.names.get(&self.name_key(about.pod.as_ref()?)),
        }
    }

    /// Adds the UID and the name that other lines have given.
    pub fn joined(&self, about: &About) -> About {
        let mut about = about.clone();
        if let Some(owner) = about
            .container
            .as_ref()
            .and_then(|id| self.owners.get(&self.container_key(id)))
        {
            about.uid = about.uid.or_else(|| owner.uid.clone());
            about.pod = about.pod.or_else(|| owner.pod.as_deref().cloned());
        }
        if about.uid.is_none() {
            about.uid = self.pod(&about).and_then(|pod| pod.uid.clone());
        }
        if about.pod.is_none() {
            about.pod = self.pod(&about).and_then(|pod| pod.name.clone());
        }
        about
    }

    /// Notes that a writer has logged something, of whatever kind.
    pub fn saw(&mut self, when: When, calendar: &Calendar) {
        let extent = self.extents.entry(when.writer).or_default();
        if when.is_dated {
            when.update(&mut extent.last, calendar);
            if extent
                .first
                .is_none_or(|first| when.order(calendar) < first.order(calendar))
            {
                extent.first = Some(when);
            }
        }
    }

    pub fn apply(&mut self, about: &About, fact: Fact<'_>, when: When, calendar: &Calendar) {
        self.join(about, when.position);
        match fact {
            Fact::Mentioned => self.note_volume_wanted(about, when, calendar),
            Fact::Started(operation) => {
                if operation == Operation::MountVolume {
                    self.note_volume_wanted(about, when, calendar);
                }
                when.update(
                    &mut self.attempts_mut(operation, about, when).started,
                    calendar,
                );
            }
            Fact::Returned(operation) => when.update(
                &mut self.attempts_mut(operation, about, when).returned,
                calendar,
            ),
            Fact::Succeeded(operation) => when.update(
                &mut self.attempts_mut(operation, about, when).succeeded,
                calendar,
            ),
            Fact::Failed(operation, failure) if reason::is_harmless(operation, failure.error) => {
                when.update(
                    &mut self.attempts_mut(operation, about, when).returned,
                    calendar,
                );
            }
            Fact::Failed(operation, failure) => self
                .attempts_mut(operation, about, when)
                .fail(failure, when, calendar),
            Fact::CreatedIn(sandbox) => {
                let owner = self.joined(&About {
                    container: fact::container(sandbox),
                    ..About::default()
                });
                self.join(
                    &About {
                        container: about.container.clone(),
                        ..owner
                    },
                    when.position,
                );
            }
            Fact::Passed(gate) => self.change_pod(about, when, |pod| {
                if pod.passed.is_none_or(|(old, at)| {
                    (old, at.order(calendar)) < (gate, when.order(calendar))
                }) {
                    pod.passed = Some((gate, when));
                }
            }),
            Fact::DeletionHeard => self.change_pod(about, when, |pod| {
                pod.deletion_heard.get_or_insert(when);
            }),
            Fact::Restarting => self.change_pod(about, when, |pod| {
                when.update(&mut pod.restarting, calendar)
            }),
            Fact::Removed => {
                self.change_pod(about, when, |pod| when.update(&mut pod.removed, calendar))
            }
            Fact::Detached => {
                if let Some(volume) = self.volume_mut(about, when) {
                    when.update(&mut volume.detached, calendar);
                }
            }
            Fact::KubeletStarted => when.update(&mut self.kubelet_started, calendar),
            Fact::Kernel { subject, complaint } => self.note_kernel(subject, complaint),
        }
    }

    fn join(&mut self, about: &About, position: u64) {
        if let (Some(uid), Some(name)) = (&about.uid, &about.pod) {
            let key = self.name_key(name);
            let pod = self.pods.entry(uid.clone()).or_default();
            pod.position = position;
            if pod.name.is_none() {
                pod.name = Some(name.clone());
                let named = self.names.entry(key).or_default();
                // What was said of the name before any pod had it is about this pod, unless that went.
                if named.uid.is_none() && named.removed.is_none() {
                    pod.deletion_heard = pod.deletion_heard.or(named.deletion_heard);
                    pod.restarting = pod.restarting.or(named.restarting);
                }
                (named.uid, named.position) = (Some(uid.clone()), position);
            }
        }
        if let Some(id) = about
            .container
            .as_ref()
            .filter(|_| about.uid.is_some() || about.pod.is_some())
        {
            let owner = self.owners.entry(self.container_key(id)).or_insert(Owner {
                uid: None,
                pod: None,
                position,
            });
            owner.position = position;
            if owner.uid.is_none() {
                owner.uid = about.uid.clone();
                owner.pod = about
                    .pod
                    .clone()
                    .filter(|_| about.uid.is_none())
                    .map(Box::new);
            }
        }
    }

    fn change_pod(&mut self, about: &About, when: When, change: impl Fn(&mut Pod)) {
        let mut uid = about.uid.clone();
        if let (None, Some(name)) = (&uid, &about.pod) {
            let named = self.names.entry(self.name_key(name)).or_default();
            named.position = when.position;
            change(named);
            uid = named.uid.clone();
        }
        if let Some(uid) = uid {
            let pod = self.pods.entry(uid).or_default();
            pod.position = when.position;
            change(pod);
        }
    }

    fn volume_mut(&mut self, about: &About, when: When) -> Option<&mut Volume> {
        let volume = self
            .volumes
            .entry(self.key(&about.volume.as_ref()?.unique))
            .or_default();
        volume.position = when.position;
        Some(volume)
    }

    fn note_volume_wanted(&mut self, about: &About, when: When, calendar: &Calendar) {
        let label = about.volume.as_ref().map(|volume| volume.label.clone());
        if let Some(volume) = self.volume_mut(about, when) {
            when.update(&mut volume.wanted, calendar);
            volume.name = label;
        }
    }

    fn attempts_mut(&mut self, operation: Operation, about: &About, when: When) -> &mut Attempts {
        // A name may pass to another pod, so it is resolved now.
        let joined = (about.uid.is_none() && about.pod.is_some()).then(|| self.joined(about));
        let about = joined.as_ref().unwrap_or(about);
        let attempts = self
            .operations
            .entry(self.operation_key(operation, about))
            .or_insert_with(|| Attempts {
                operation,
                about: about.clone(),
                started: None,
                returned: None,
                succeeded: None,
                failures: None,
                position: 0,
            });
        attempts.position = when.position;
        if attempts.about.uid.is_none() {
            attempts.about.uid = about.uid.clone();
        }
        attempts
    }

    fn note_kernel(&mut self, subject: &str, complaint: Option<&str>) {
        let subject = Name::new(scan::head(subject, 253));
        self.kernel.remove(&subject);
        if let Some(complaint) = complaint.filter(|_| self.kernel.len() < MOST_KERNEL_COMPLAINTS) {
            self.kernel
                .insert(subject, Name::new(scan::head(complaint, 300)));
        }
    }

    pub fn is_full(&self) -> bool {
        let most_pods = self
            .pods
            .len()
            .max(self.names.len())
            .max(self.volumes.len());
        self.operations.len() > MOST_OPERATIONS
            || most_pods > MOST_PODS
            || self.owners.len() > MOST_CONTAINERS
    }

    /// Makes room. What is still open goes last, and takes its pod's names along.
    pub fn shrink(&mut self, is_open: impl Fn(&Self, &Attempts) -> bool) {
        let open: Vec<_> = self
            .operations
            .iter()
            .filter(|(_, attempts)| is_open(self, attempts))
            .map(|(key, attempts)| (*key, self.joined(&attempts.about)))
            .collect();
        let mut operations = std::mem::take(&mut self.operations);
        let mut kept = HashMap::with_capacity(MOST_OPERATIONS + 1);
        for (key, about) in open {
            if let Some(pod) = about.uid.as_ref().and_then(|uid| self.pods.get_mut(uid)) {
                pod.position = pod
                    .position
                    .max(operations[&key].position)
                    .saturating_add(MOST_PODS as u64);
            }
            kept.extend(
                operations
                    .remove(&key)
                    .map(|attempts| (key, Attempts { about, ..attempts })),
            );
        }
        // What has overtaken these may be forgotten next, so only their successes stay.
        for attempts in operations.values_mut() {
            (attempts.failures, attempts.started) = (None, None);
        }
        let failed = |table: &HashMap<u64, Attempts>| {
            table
                .values()
                .filter(|attempts| attempts.failures.is_some())
                .count()
        };
        let before = failed(&kept);
        // Failures outlast operations that have only been started.
        keep_latest(&mut kept, MOST_OPERATIONS / 4, |attempts| {
            attempts.position | (u64::from(attempts.failures.is_some()) << 63)
        });
        self.overflow += (before - failed(&kept)) as u64;
        keep_latest(&mut operations, MOST_OPERATIONS / 8, |attempts| {
            attempts.position
        });
        kept.extend(operations);
        self.operations = kept;
        if self
            .pods
            .len()
            .max(self.names.len())
            .max(self.volumes.len())
            > MOST_PODS
        {
            keep_latest(&mut self.pods, MOST_PODS / 2, |pod| pod.position);
            keep_latest(&mut self.names, MOST_PODS / 2, |pod| pod.position);
            keep_latest(&mut self.volumes, MOST_PODS / 2, |volume| volume.position);
        }
        if self.owners.len() > MOST_CONTAINERS {
            keep_latest(&mut self.owners, MOST_CONTAINERS / 2, |owner| {
                owner.position
            });
        }
    }
}

fn keep_latest<Key, Value>(
    table: &mut HashMap<Key, Value>,
    count: usize,
    position: impl Fn(&Value) -> u64,
) {
    if table.len() > count {
        let mut positions: Vec<u64> = table.values().map(&position).collect();
        let (_, &mut cut, _) = positions.select_nth_unstable(table.len() - count - 1);
        table.retain(|_, value| position(value) > cut);
    }
}

impl Attempts {
    fn fail(&mut self, failure: Failure<'_>, when: When, calendar: &Calendar) {
        when.update(&mut self.returned, calendar);
        let now = when.order(calendar);
        let succeeded = self.succeeded.map(|at| at.order(calendar));
        if succeeded > Some(now) {
            return;
        }
        let run = self
            .failures
            .take()
            .filter(|run| succeeded < Some(run.last.order(calendar)));
        let is_new = run.is_none();
        let run = self.failures.insert(run.unwrap_or_else(|| {
            Box::new(Failures {
                error: String::new(),
                count: 0,
                first: when,
                last: when,
                retry_at: None,
                is_legacy: false,
            })
        }));
        let (first, last) = (run.first.instant(calendar), run.last.instant(calendar));
        // Between the two, it is the other writer's account of an attempt that was counted.
        if is_new || !when.is_dated || now.0 > last + SAME_ATTEMPT || now.0 < first - SECOND {
            run.count = run.count.saturating_add(failure.attempts);
        }
        if now.0 < first {
            run.first = when;
        }
        if now.0 >= last {
            (run.last, run.retry_at, run.is_legacy) = (when, failure.retry_at, failure.is_legacy);
            keep_ends(failure.error, &mut run.error);
        }
    }

    /// When it was started, if no result has been logged since.
    pub fn unanswered(&self, calendar: &Calendar) -> Option<When> {
        let started = self.started?;
        let is_after = |result: Option<When>, margin| {
            result.is_some_and(|at| at.order(calendar) >= (started.instant(calendar) - margin, 0))
        };
        // An operation that has succeeded is not started again so soon, however slow the node.
        (!is_after(self.returned, LATE_START) && !is_after(self.succeeded, 10 * SECOND))
            .then_some(started)
    }
}

/// Cuts between words, so that no part of a password is parted from the key that marks it.
fn keep_ends(error: &str, kept: &mut String) {
    kept.clear();
    if error.len() <= LONGEST_ERROR {
        return kept.push_str(error);
    }
    let end = scan::tail(error, LONGEST_ERROR / 2);
    let end = end.splitn(3, ' ').nth(2).unwrap_or_default();
    kept.extend([scan::head(error, LONGEST_ERROR / 2), " … ", end]);
}
