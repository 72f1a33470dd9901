//! Virtual disks: their calls, and which are attached.

use std::collections::{BTreeMap, HashMap, VecDeque};

use tracer_core::model::{Moment, NodePath, Op, Span};
use tracer_core::node::observation::{Actor, AttachedDisk, Call};

use super::call::call;
use super::scope::Scope;
use crate::event::{DiskEvent, DiskObject, HandleContext};

/// Of each kind of thing that waits for a later event. A node has a few hundred disks.
const MAX_REMEMBERED: usize = 4096;

struct Handle {
    context: Option<HandleContext>,
    disk: Option<DiskObject>,
    path: NodePath,
}

#[derive(Default)]
pub struct Disks {
    attached: BTreeMap<NodePath, Moment>,
    handles: VecDeque<Handle>,
    attaching: HashMap<NodePath, Moment>,
    detaching: HashMap<DiskObject, Moment>,
    /// A detach can be logged in two forms.
    last_detached: Option<NodePath>,
}

impl Disks {
    pub fn attached(&self) -> impl Iterator<Item = AttachedDisk> {
        self.attached.iter().map(|(path, since)| AttachedDisk {
            path: path.clone(),
            since: Some(*since),
            is_traced: true,
        })
    }

    pub(super) fn observe(
        &mut self,
        at: Moment,
        event: &DiskEvent,
        caller: Actor,
        scope: &mut Scope,
    ) -> Option<Call> {
        self.make_room();
        let (op, path, start, error) = match event {
            DiskEvent::Opened {
                path,
                status,
                handle,
                disk,
            } => {
                let path = scope.wanted(path)?;
                if status.error().is_none() {
                    self.handles.push_back(Handle {
                        context: *handle,
                        disk: *disk,
                        path: path.clone(),
                    });
                }
                (Op::VhdOpen, path, None, status.error())
            }
            DiskEvent::Closed { handle, disk } => {
                let position =
                    self.handles
                        .iter()
                        .rposition(|open| match open.context.zip(*handle) {
                            Some((own, closed)) => own == closed,
                            None => disk.is_some() && open.disk == *disk,
                        });
                (
                    Op::VhdClose,
                    self.handles.remove(position?)?.path,
                    None,
                    None,
                )
            }
            DiskEvent::Attaching { path } => {
                self.attaching.insert(scope.wanted(path)?, at);
                return None;
            }
            DiskEvent::Attached { path, status } => {
                let path = scope.wanted(path)?;
                if status.error().is_none() {
                    if self.attached.contains_key(&path) {
                        return None;
                    }
                    self.attached.insert(path.clone(), at);
                    self.last_detached = None;
                }
                let start = self.attaching.remove(&path);
                (Op::VhdAttach, path, start, status.error())
            }
            DiskEvent::Detaching { disk } => {
                self.detaching.insert((*disk)?, at);
                return None;
            }
            DiskEvent::Detached { path, disk } => {
                let start = disk.and_then(|disk| self.detaching.remove(&disk));
                let path = scope.wanted(path)?;
                self.attached.remove(&path);
                if self.last_detached.replace(path.clone()).as_ref() == Some(&path) {
                    return None;
                }
                (Op::VhdDetach, path, start, None)
            }
        };
        let span = Span {
            start: start.unwrap_or(at),
            end: at,
        };
        Some(call(op, path, span, caller, error))
    }

    fn make_room(&mut self) {
        if self.handles.len() >= MAX_REMEMBERED {
            self.handles.pop_front();
        }
        if self.attached.len() >= MAX_REMEMBERED {
            self.attached.pop_first();
        }
        if self.attaching.len() + self.detaching.len() >= MAX_REMEMBERED {
            self.attaching.clear();
            self.detaching.clear();
        }
    }
}
