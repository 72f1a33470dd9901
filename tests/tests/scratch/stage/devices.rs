//! Loop devices, and the disks and swap files that they make possible.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use podhold_tests::{eventually, run};

use super::{Node, make_file, mounts, random_hex};

const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
const LO_FLAGS_AUTOCLEAR: u32 = 4;

/// `struct loop_config` of `linux/loop.h`.
#[repr(C, align(8))]
struct LoopConfig {
    fd: i32,
    before_flags: [u32; 14],
    flags: u32,
    after_flags: [u32; 60],
}

/// The kernel detaches it when its last user has gone, however the test ends.
pub struct LoopDevice {
    pub path: PathBuf,
    _open: File,
}

impl LoopDevice {
    pub fn attach(backing: &Path) -> Self {
        let open = |path: &Path| File::options().read(true).write(true).open(path);
        let control = open("/dev/loop-control".as_ref()).expect("the loop driver");
        let backing = open(backing).unwrap();
        let config = LoopConfig {
            fd: backing.as_raw_fd(),
            before_flags: [0; _],
            flags: LO_FLAGS_AUTOCLEAR,
            after_flags: [0; _],
        };
        // Someone else may take the free device first.
        eventually("a free loop device", || {
            // SAFETY: this request takes no argument.
            let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) };
            let path = PathBuf::from(format!("/dev/loop{number}"));
            let device = open(&path).ok()?;
            // SAFETY: this request reads one `struct loop_config`, which `config` is.
            let result = unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &config) };
            (result == 0).then_some(Self {
                path,
                _open: device,
            })
        })
    }

    /// A block device with nothing on it.
    pub fn blank(node: &Node) -> Self {
        Self::attach(&make_file(
            node.scratch.join(random_hex(8)),
            vec![0; 8 << 20],
        ))
    }
}

/// Mounts a new file system on a block device, which lasts for as long as any mount of it.
pub fn mount_new_disk(node: &Node, target: &Path) {
    let disk = LoopDevice::blank(node);
    run(Command::new("mke2fs").arg("-F").arg(&disk.path)).exits(0);
    mounts::mount(&disk.path, target, "ext4", "");
}

/// An active swap file.
pub struct SwapFile {
    path: CString,
}

impl SwapFile {
    /// `path` must be on a disk: tmpfs cannot hold swap.
    pub fn enable(path: &Path) -> io::Result<Self> {
        const PAGES: u32 = 16;
        const MAGIC: &[u8] = b"SWAPSPACE2";
        let page = rustix::param::page_size();
        let mut image = vec![0; page * PAGES as usize];
        let version_and_last_page = [1, PAGES - 1].map(u32::to_ne_bytes);
        image[1024..1032].copy_from_slice(version_and_last_page.as_flattened());
        image[page - MAGIC.len()..page].copy_from_slice(MAGIC);
        File::open(make_file(path, image))?.sync_all()?;
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: `path` is a C string that outlives the call.
        match unsafe { libc::swapon(path.as_ptr(), 0) } {
            0 => Ok(Self { path }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for SwapFile {
    fn drop(&mut self) {
        // It fails only if the test has turned the file off already.
        // SAFETY: `path` is a C string that outlives the call.
        unsafe { libc::swapoff(self.path.as_ptr()) };
    }
}
