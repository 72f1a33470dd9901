//! Decides why a pod has not gone away, and times its teardown.
//!
//! This crate makes no system call and reads no clock. A source tells the [`Engine`] what it has
//! seen, and the engine gives verdicts and records. Each layer imports only those before it:
//! [`model`], [`node`], [`diagnosis`], the engine, and then [`stats`] and [`wording`].
//!
//! # Glossary
//!
//! | Term | Meaning |
//! |---|---|
//! | Teardown | All that happens from a pod's deletion, eviction or completion until its directory has gone |
//! | [Gate](model::Gate) | A step of a teardown that must end before the next begins. Its *owner* is whoever has to act |
//! | [Phase](model::Phase) | A stretch of a teardown that is timed |
//! | [Observation](node::observation::Observation) | What a source reports: a traced call, a signal, or an answer from the API server, the runtime or a log |
//! | Scan | One reading of the node's present state: a survey, a plan and an inspection |
//! | [Survey](node::observation::Survey) | The cheap part of a scan, which covers the whole node |
//! | [Plan](node::observation::Plan) | What the engine needs to know beyond the survey |
//! | [Inspection](node::observation::Inspection) | The costly part of a scan, which covers only the plan |
//! | [Snapshot] | Every input of a verdict, saved so that it can be given again on any machine |
//! | Case | All that is known of one pod at one scan |
//! | Rule | A function from a case to the findings of one [cause](model::Cause) |
//! | [Finding](model::Finding) | A cause with its evidence, its [effect](model::Effect) and a next [step](model::Step) |
//! | [Culprit](model::Culprit) | The thing that a person can change: a process, driver, webhook or file |
//! | [Holder](model::Holder) | A process or kernel object that refers to one of a pod's paths |
//! | [Verdict](model::Verdict) | A pod's state and gate, with its findings |
//! | Waiting, overdue | A pod with nothing in its way is waiting. It is overdue once its owner's timeout or back-off has passed |
//! | Debounce | How long a finding must last before it is reported |
//! | [Gap](model::Gap) | A blind spot: something that could not be checked |
//! | [Record](model::record::Record) | One line of the stream that `watch` and the daemon write |
//! | [Checkpoint] | The teardowns under way, as the daemon saves them across a restart |
//!
//! # Example
//!
//! A pod's containers have exited, and a process still has a file open in its secret.
//!
//! ```
//! use std::time::Duration;
//! use tracer_core::model::{Cause, Clock, HolderKind, Moment, Name, NodePath, Pid, PodUid};
//! use tracer_core::node::layout::Roots;
//! use tracer_core::node::mount::{MountId, MountTable, NamespaceId, parse_mountinfo};
//! use tracer_core::node::observation::*;
//! use tracer_core::{Engine, Mode, Settings};
//!
//! let mountinfo = b"1 0 254:1 / / rw shared:1 - ext4 /dev/vda1 rw
//! 2 1 0:50 / /kubelet/pods/9f00/volumes/kubernetes.io~secret/tls rw shared:2 - tmpfs tmpfs rw";
//! let mounts = MountTable::from_iter(parse_mountinfo(mountinfo, NamespaceId::default()));
//! let directory = PodDirectory { has_run: true, ..PodDirectory::default() };
//! let survey = Survey {
//!     mounts: mounts.clone(),
//!     directories: [(PodUid::parse("9f00").unwrap(), directory)].into(),
//!     ..Survey::default()
//! };
//! let hold = Hold {
//!     kind: HolderKind::Fd,
//!     owner: HoldOwner::Process { pid: Pid(812), comm: Name::new("backup"), fd: None },
//!     mount: HeldMount::Listed(MountId(2)),
//!     device: mounts.get(MountId(2)).unwrap().device,
//!     path: NodePath::new("/tls.key"),
//!     is_truncated: false,
//!     more: 0,
//! };
//! let inspection = Inspection { mounts, holds: vec![hold], ..Inspection::default() };
//!
//! let roots = Roots { kubelet: NodePath::new("/kubelet"), pod_logs: NodePath::new("/logs") };
//! let node_name = Name::new("node-1");
//! let settings = Settings { roots, node_name, mode: Mode::Once, records_calls: false };
//! let mut engine = Engine::new(settings, Clock::default());
//! // A second scan shows that the holder stays.
//! for moment in [Moment(0), Moment(0) + Duration::from_secs(1)] {
//!     engine.set_survey(Survey { clock: Clock { moment, ..Clock::default() }, ..survey.clone() });
//!     engine.diagnose(inspection.clone(), moment);
//! }
//!
//! let report = engine.verdicts();
//! let finding = &report.pods[0].findings[0];
//! assert!(report.is_blocked());
//! assert_eq!((finding.cause, finding.next_step.as_str()), (Cause::Held, "kill 812"));
//! ```

#![forbid(unsafe_code)]

pub mod diagnosis;
mod engine;
pub mod model;
pub mod node;
pub mod stats;
#[cfg(test)]
mod tests;
pub mod wording;

pub use self::diagnosis::Mode;
pub use self::engine::{
    Capture, Checkpoint, Engine, Narrowed, OptionalSource, Scope, Settings, Snapshot,
    SnapshotError, TenantFilter, UnderWay, Urgency, Wanted,
};
