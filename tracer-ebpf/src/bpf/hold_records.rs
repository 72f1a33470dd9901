//! Reading an iterator's records as they come, without keeping them.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use tracer_core::model::{Fd, HolderKind, NodePath, Pid};
use tracer_core::node::mount::{Device, MountId, PeerGroup};
use tracer_core::node::observation::{HeldMount, Hold, HoldOwner};
use zerocopy::{FromZeros, IntoBytes};

use crate::abi::{self, Attachment, HoldKind, NO_PATH};
use crate::bpf::names::{comm, slice, walked_path};
use crate::bpf::output::Output;
use crate::host::inspect::HoldList;

pub const MINOR_BITS: u32 = 20;

/// By podhold's descriptor on each one's sysfs directory.
pub type LoopDevices = HashMap<i32, NodePath>;

#[derive(PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// It stopped at a task with too many descriptors or holds.
    Partial,
}

pub fn read(mut records: Output, loops: &LoopDevices, holds: &mut HoldList) -> io::Result<Extent> {
    let (mut record, mut data) = (abi::Hold::new_zeroed(), Vec::new());
    while !records.fill_buf()?.is_empty() {
        records.read_exact(record.as_mut_bytes())?;
        if record.kind == HoldKind::Overflow as u8 {
            return Ok(Extent::Partial);
        }
        data.resize(record.data_len.into(), 0);
        records.read_exact(&mut data)?;
        if let Some(hold) = decode(&record, &data, loops) {
            holds.push(hold);
        }
    }
    Ok(Extent::Whole)
}

fn decode(record: &abi::Hold, data: &[u8], loops: &LoopDevices) -> Option<Hold> {
    let kind = match HoldKind::from_repr(record.kind)? {
        HoldKind::Fd => HolderKind::Fd,
        HoldKind::Cwd => HolderKind::Cwd,
        HoldKind::Root => HolderKind::Root,
        HoldKind::Exe => HolderKind::Exe,
        HoldKind::Mmap => HolderKind::Mmap,
        HoldKind::Socket => HolderKind::Socket,
        HoldKind::InFlightFd => HolderKind::InFlightFd,
        HoldKind::IoUring => HolderKind::IoUring,
        HoldKind::Loop => HolderKind::Loop,
        HoldKind::Overflow => return None,
    };
    let owner = match kind {
        HolderKind::Loop => HoldOwner::Kernel(loops.get(&record.fd)?.clone()),
        _ => HoldOwner::Process {
            pid: Pid(record.pid),
            comm: comm(&record.comm),
            fd: record.fd.try_into().ok().map(Fd),
        },
    };
    let id = MountId(record.mount_id);
    let mount = match Attachment::from_repr(record.attachment)? {
        Attachment::Listed => HeldMount::Listed(id),
        Attachment::Detached => HeldMount::Detached,
        attachment => HeldMount::Unlisted {
            id,
            site: walked_path(slice(data, record.site)).0,
            groups: record
                .groups
                .into_iter()
                .filter(|group| *group != 0)
                .map(PeerGroup)
                .collect(),
            is_shielded: attachment == Attachment::Shielded,
        },
    };
    let (path, is_truncated) = walked_path(slice(data, record.path));
    let device = Device {
        major: record.device >> MINOR_BITS,
        minor: record.device & ((1 << MINOR_BITS) - 1),
    };
    Some(Hold {
        kind,
        owner,
        mount,
        device,
        path,
        is_truncated: is_truncated || record.path.start == NO_PATH,
        more: 0,
    })
}
