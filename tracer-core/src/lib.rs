//! What every part of podhold speaks of: records and findings ([`model`]), facts about a node
//! ([`node`]), and how they read ([`wording`]). It makes no system call and reads no clock.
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
//! | Snapshot | Every input of a verdict, saved so that it can be given again on any machine |
//! | Chain | Who waits for whom, [link](model::Link) by link, from the owner of a gate to the culprit |
//! | [Finding](model::Finding) | A cause with its evidence, its [effect](model::Effect) and a next [step](model::Step) |
//! | [Culprit](model::Culprit) | The thing that a person can change: a process, driver, webhook or file |
//! | [Holder](model::Holder) | A process or kernel object that refers to one of a pod's paths |
//! | [Verdict](model::Verdict) | A pod's state and gate, with its findings |
//! | Waiting, overdue | A pod with nothing in its way is waiting. It is overdue once its owner's timeout or back-off has passed |
//! | Debounce | How long a finding must last before it is reported |
//! | [Gap](model::Gap) | A blind spot: something that could not be checked |
//! | [Record](model::record::Record) | One line of the stream that `watch` and the daemon write |
//! | Checkpoint | The teardowns under way, as the daemon saves them across a restart |

#![forbid(unsafe_code)]

pub mod model;
pub mod node;
pub mod wording;
