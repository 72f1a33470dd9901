//! What keeps a block device in use, mounts apart: an open descriptor, or a device on top of it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use tracer_core::model::{Fd, Name, NodePath, Pid};
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::mount::Device;
use tracer_core::node::observation::{DeviceUser, HoldOwner, Plan};

use super::devices::swap_areas;
use super::kernel_scan::bound_loops;
use crate::host::deadline::{BoundedWorkers, Job};
use crate::host::fs::NodeFs;
use crate::host::procfs::{self, Task};
use crate::host::survey::Processes;

const USERS: Subject = Subject::Detail("some users of block devices");
/// Long enough for a few hundred thousand descriptors.
const DEADLINE: Duration = Duration::from_millis(1500);

pub fn users(
    fs: &NodeFs,
    processes: &Processes,
    plan: &Plan,
    failures: &ReadFailures,
) -> Job<Vec<DeviceUser>> {
    static SCANS: BoundedWorkers = BoundedWorkers::new();
    let others = processes
        .iter()
        .filter(|(pid, _)| pid.0 != std::process::id());
    let names: Vec<(Pid, Name)> = others
        .map(|(pid, process)| (*pid, process.comm.clone()))
        .collect();
    let named = plan.device_files.clone();
    let (fs, mut devices, failures) = (fs.clone(), plan.devices.clone(), failures.clone());
    SCANS.start(DEADLINE, move || {
        let named = named.iter().filter(|file| may_be_device(file));
        devices.extend(named.filter_map(|file| block_device(&fs.reach(&fs.canonical(file)))));
        let file = |device| Some((device, device_file(&sysfs(device), &failures)?));
        let files: BTreeMap<Device, NodePath> = devices.into_iter().filter_map(file).collect();
        if files.is_empty() {
            return Vec::new();
        }
        let mut owners = kernel_users(&fs, &failures);
        for device in files.keys() {
            let on_top = stacked_on(*device, &failures).into_iter();
            owners.extend(on_top.map(|file| (*device, HoldOwner::Kernel(file))));
        }
        for (pid, comm) in names {
            let open = open_devices(pid, &failures).into_iter();
            owners.extend(open.map(|(device, fd)| {
                (
                    device,
                    HoldOwner::Process {
                        pid,
                        comm: comm.clone(),
                        fd: Some(fd),
                    },
                )
            }));
        }
        let user = |(device, owner)| {
            Some(DeviceUser {
                path: files.get(&device)?.clone(),
                device,
                owner,
            })
        };
        owners.into_iter().filter_map(user).collect()
    })
}

fn sysfs(device: Device) -> PathBuf {
    format!("/sys/dev/block/{device}").into()
}

/// A device-mapper device goes by the name that `dmsetup` takes.
fn device_file(sysfs: &Path, failures: &ReadFailures) -> Option<NodePath> {
    let read = |name| failures.check(USERS, sysfs.display(), procfs::read(&sysfs.join(name)));
    if let Some(name) = read("dm/name") {
        return Some(NodePath::new("/dev/mapper").join(name.trim_ascii_end()));
    }
    let event = read("uevent")?;
    let name = procfs::lines(&event).find_map(|line| line.strip_prefix(b"DEVNAME="))?;
    Some(NodePath::new("/dev").join(name))
}

/// The device-mapper, RAID and bcache devices that are built on it.
fn stacked_on(device: Device, failures: &ReadFailures) -> Vec<NodePath> {
    let holders = fs::read_dir(sysfs(device).join("holders"))
        .and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let holders = failures.check(USERS, device, holders).into_iter().flatten();
    holders
        .filter_map(|holder| device_file(&holder.path(), failures))
        .collect()
}

/// Only a file where devices are kept is asked what it is. Any other may be on a dead mount.
fn may_be_device(path: &NodePath) -> bool {
    path.components().next() == Some(b"dev")
        || path.components().any(|name| name == b"volumeDevices")
}

fn block_device(file: &Path) -> Option<Device> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
    let stat = rustix::fs::statx(CWD, file.as_os_str().as_bytes(), flags, StatxFlags::TYPE).ok()?;
    let is_block = FileType::from_raw_mode(stat.stx_mode.into()) == FileType::BlockDevice;
    is_block.then_some(Device {
        major: stat.stx_rdev_major,
        minor: stat.stx_rdev_minor,
    })
}

/// Loop devices and swap areas that have a whole device behind them.
fn kernel_users(fs: &NodeFs, failures: &ReadFailures) -> Vec<(Device, HoldOwner)> {
    let loops = bound_loops(failures).into_iter();
    let loops = loops.filter_map(|device| Some((device.backing_file(failures)?, device.device())));
    let swaps = swap_areas(failures)
        .into_iter()
        .map(|area| (area.clone(), area));
    let users = loops.chain(swaps).filter(|(file, _)| may_be_device(file));
    users
        .filter_map(|(file, user)| Some((block_device(&fs.reach(&file))?, HoldOwner::Kernel(user))))
        .collect()
}

fn open_devices(pid: Pid, failures: &ReadFailures) -> Vec<(Device, Fd)> {
    let task = Task::process(pid);
    let descriptors = failures.check(USERS, &task, procfs::numbers_in(&task.path("fd")));
    let open_device = |fd| {
        let entry = format!("fd/{fd}");
        task.link(&entry).ok().filter(may_be_device)?;
        Some((block_device(&task.path(entry))?, Fd(fd)))
    };
    descriptors
        .into_iter()
        .flatten()
        .filter_map(open_device)
        .collect()
}
