//! The files that traced opens have left open.

use std::collections::{BTreeSet, HashMap, VecDeque};

use tracer_core::model::{Moment, NodePath};
use tracer_core::node::observation::{Actor, OpenFile, Sharing, Usage};

use crate::event::{CreateOptions, FileObject, ShareAccess};

const MAX_OPEN: usize = 65_536;
/// Each open looks at the others of its file.
const MAX_OPEN_PER_FILE: usize = 1024;
const MAX_RELEASED: usize = 256;

pub(super) struct Open {
    /// Not always the holder: no event tells of a handle that is duplicated or inherited.
    pub opener: Actor,
    pub path: NodePath,
    pub options: CreateOptions,
    pub share: ShareAccess,
    pub at: Moment,
    /// It was seen to succeed, and is not itself the means of a removal or a rename.
    pub may_block: bool,
    pub is_delete_pending: bool,
    /// A call was refused while it was in the way.
    pub is_suspect: bool,
}

impl Open {
    fn as_file(&self, closed: Option<Moment>) -> OpenFile {
        OpenFile {
            user: self.opener.clone(),
            usage: Usage::Handle(None),
            path: self.path.clone(),
            sharing: if self.share.allows_delete() {
                Sharing::AllowsDelete
            } else {
                Sharing::DeniesDelete
            },
            is_delete_pending: self.is_delete_pending,
            since: Some(self.at),
            closed,
        }
    }
}

/// Whether having `held` open could be why a call on one of `refused` failed.
pub fn is_in_the_way(held: &NodePath, refused: &[NodePath]) -> bool {
    refused.iter().any(|path| held.is_within(path))
}

#[derive(Default)]
pub(super) struct Opens {
    by_object: HashMap<FileObject, Open>,
    by_path: BTreeSet<(NodePath, FileObject)>,
    /// The suspects that have closed, oldest first.
    released: VecDeque<OpenFile>,
}

impl Opens {
    pub fn get_mut(&mut self, object: FileObject) -> Option<&mut Open> {
        self.by_object.get_mut(&object)
    }

    /// Past the limits, only a scan can name the holder.
    pub fn insert(&mut self, object: FileObject, open: Open) {
        self.remove(object);
        if self.by_object.len() < MAX_OPEN && self.of(&open.path).len() < MAX_OPEN_PER_FILE {
            self.by_path.insert((open.path.clone(), object));
            self.by_object.insert(object, open);
        }
    }

    pub fn remove(&mut self, object: FileObject) -> Option<Open> {
        let open = self.by_object.remove(&object)?;
        self.by_path.remove(&(open.path.clone(), object));
        Some(open)
    }

    pub fn close(&mut self, object: FileObject, at: Moment) -> Option<Open> {
        let open = self.remove(object)?;
        if open.is_suspect && open.may_block {
            if self.released.len() >= MAX_RELEASED {
                self.released.pop_front();
            }
            self.released.push_back(open.as_file(Some(at)));
        }
        Some(open)
    }

    fn starting_with<'a>(
        &'a self,
        path: &'a NodePath,
    ) -> impl Iterator<Item = &'a (NodePath, FileObject)> {
        let later = self.by_path.range((path.clone(), FileObject(0))..);
        later.take_while(|(held, _)| held.as_bytes().starts_with(path.as_bytes()))
    }

    pub fn of(&self, path: &NodePath) -> Vec<FileObject> {
        let same = self
            .starting_with(path)
            .take_while(|(held, _)| held == path);
        same.map(|(_, object)| *object).collect()
    }

    pub fn within(&self, path: &NodePath) -> Vec<FileObject> {
        let inside = self
            .starting_with(path)
            .filter(|(held, _)| held.is_within(path));
        inside.map(|(_, object)| *object).collect()
    }

    pub fn change(&mut self, objects: &[FileObject], change: impl Fn(&mut Open)) {
        for object in objects {
            self.by_object.get_mut(object).map(&change);
        }
    }

    pub fn files_within(&self, directory: &NodePath) -> impl Iterator<Item = OpenFile> {
        let objects = self.within(directory).into_iter();
        let opens = objects.filter_map(|object| self.by_object.get(&object));
        let opens = opens
            .filter(|open| open.may_block)
            .map(|open| open.as_file(None));
        let released = self
            .released
            .iter()
            .filter(|file| file.path.is_within(directory));
        opens.chain(released.cloned())
    }
}
