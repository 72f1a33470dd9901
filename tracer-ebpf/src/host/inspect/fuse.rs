//! The state of FUSE connections, from the kernel and not from their servers.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use tracer_core::model::Gap;
use tracer_core::node::mount::Device;
use tracer_core::node::observation::{FuseState, Inspection, Plan};

use crate::host::mounts::NodeMounts;
use crate::host::procfs::number;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// The control file system: the node's mount of it, or else one that is attached
/// nowhere and ends with its descriptor.
fn control(node: &NodeMounts) -> io::Result<OwnedFd> {
    let mounts = node
        .mounts
        .iter()
        .filter(|mount| mount.fs_type.as_str() == "fusectl");
    if let Some(mount) = mounts.min_by_key(|mount| mount.point.depth()) {
        return Ok(rustix::fs::open(
            node.fs.reach(&mount.point),
            DIRECTORY,
            Mode::empty(),
        )?);
    }
    // Asking for a file system that is not there would load its module.
    if !std::path::Path::new("/sys/fs/fuse").exists() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let context = fsopen("fusectl", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let mount = fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::MOUNT_ATTR_RDONLY,
    )?;
    Ok(rustix::fs::openat(mount, ".", DIRECTORY, Mode::empty())?)
}

fn state(control: &OwnedFd, connection: u32) -> Option<FuseState> {
    let read = |name| {
        let file = rustix::fs::openat(
            control,
            format!("{connection}/{name}"),
            OFlags::CLOEXEC,
            Mode::empty(),
        );
        let mut text = Vec::new();
        File::from(file.ok()?).read_to_end(&mut text).ok()?;
        number::<u32>(&text)
    };
    // An abort lifts this limit, to flush the queue. Nothing else there shows it.
    match read("max_background")? {
        u32::MAX => Some(FuseState::Aborted),
        _ => Some(FuseState::Connected {
            waiting: read("waiting")?,
        }),
    }
}

pub fn read(node: &NodeMounts, plan: &Plan, inspection: &mut Inspection) {
    const MINOR_BITS: u32 = 20;
    match control(node) {
        Ok(control) => {
            let entries = Dir::read_from(&control).into_iter().flatten().flatten();
            let states = entries.filter_map(|entry| {
                let connection: u32 = number(entry.file_name().to_bytes())?;
                let device = Device {
                    major: connection >> MINOR_BITS,
                    minor: connection & ((1 << MINOR_BITS) - 1),
                };
                Some((device, state(&control, connection)?))
            });
            inspection.fuse = states.collect();
        }
        Err(error) => {
            let mut planned = plan.mounts.iter().filter_map(|id| node.mounts.get(*id));
            if planned.any(|mount| mount.is_fuse()) {
                inspection.gaps.push(Gap::Unread {
                    what: "the state of FUSE connections",
                    reason: error.to_string(),
                });
            }
        }
    }
}
