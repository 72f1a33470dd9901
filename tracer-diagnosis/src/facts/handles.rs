//! Who holds a pod's paths on Windows, where an open handle itself blocks a removal.

use tracer_core::model::{ContainerId, Holder, HolderKind, Name, Pid, Via};
use tracer_core::node::layout::{Area, Place};
use tracer_core::node::observation::{AttachedDisk, OpenFile, Sharing, Usage, is_node_agent};

use super::PodFacts;

/// A holder, with what the Windows causes go by.
pub struct FileHolder<'a> {
    pub holder: Holder,
    pub place: Place,
    pub file: &'a OpenFile,
}

pub struct Handles<'p, 'a>(pub &'p PodFacts<'a>);

impl<'a> Handles<'_, 'a> {
    fn is_running(&self, id: &ContainerId) -> bool {
        let containers = &self.0.containers;
        let is_listed = containers.running().any(|it| it.container.id == *id);
        containers.has_process_of(id) || is_listed || containers.has_hidden
    }

    /// The pod's files that are open, and those that were when a call was refused.
    pub fn files(&self) -> impl Iterator<Item = FileHolder<'a>> {
        let files = self.0.node.inspection.windows.files.iter();
        files.filter_map(|file| {
            let place = self.0.paths.place(&file.path)?;
            let kind = match file.usage {
                Usage::Handle(_) => HolderKind::Handle,
                Usage::Program => HolderKind::Exe,
                Usage::Library => HolderKind::Mmap,
            };
            let mut holder = Holder::new(kind, file.path.clone(), self.via(file, &place.area));
            self.0.node.identify(&mut holder, &file.user);
            if let Usage::Handle(Some((value, access))) = file.usage {
                (holder.handle, holder.access) = (Some(value), Some(access));
            }
            holder.since = file.since.map(|at| self.0.node.wall_time(at));
            holder.released = file.closed.is_some();
            Some(FileHolder {
                holder,
                place,
                file,
            })
        })
    }

    fn via(&self, file: &OpenFile, area: &Area) -> Via {
        let owner = file.user.cgroup.as_ref();
        let is_own =
            owner.is_some_and(|owner| owner.uid == *self.0.uid) && !self.0.containers.are_idle();
        let is_agent = is_node_agent(&file.user.comm);
        // The runtime writes a container's log, and the kernel serves its layer and mounts.
        let serves_container = match area {
            Area::Layer(id) => (is_agent || file.user.pid == Pid::SYSTEM) && self.is_running(id),
            Area::Logs => is_agent && !self.0.containers.are_idle(),
            _ => file.user.pid == Pid::SYSTEM && !self.0.containers.are_idle(),
        };
        match (area, file.sharing) {
            _ if is_own || serves_container => Via::Teardown,
            _ if file.is_delete_pending => Via::DeletedFile,
            (Area::Layer(_), _) => Via::RenamedDirectory,
            (_, Sharing::AllowsDelete) => Via::SharedDelete,
            // Log shippers share their files so that those can be rotated.
            (Area::Logs, Sharing::Unknown) => Via::SharedDelete,
            _ => Via::Handle,
        }
    }

    /// The attached disks in the pod's layers, each as a holder.
    pub fn disks(&self) -> impl Iterator<Item = (Holder, Place, &'a AttachedDisk)> {
        let disks = self.0.node.inspection.windows.disks.iter();
        disks.filter_map(|disk| {
            let place = self.0.paths.place(&disk.path)?;
            let is_in_use = match &place.area {
                Area::Layer(id) => self.is_running(id),
                _ => !self.0.containers.are_idle(),
            };
            let via = if is_in_use {
                Via::Teardown
            } else {
                Via::Handle
            };
            let mut holder = Holder::new(HolderKind::Vhd, disk.path.clone(), via);
            holder.pid = Some(Pid::SYSTEM);
            holder.comm = Some(Name::new("System"));
            holder.since = disk.since.map(|at| self.0.node.wall_time(at));
            Some((holder, place, disk))
        })
    }

    /// Everything that has a path of the pod's open, the blockers first.
    pub fn all(&self) -> Vec<Holder> {
        let files = self.files().map(|held| held.holder);
        let disks = self.disks().map(|(holder, ..)| holder);
        let mut holders: Vec<Holder> = files.chain(disks).filter(|h| !h.released).collect();
        holders.sort_by_key(|h| (!h.blocking, h.pid, h.path.clone(), h.handle));
        holders
    }
}
