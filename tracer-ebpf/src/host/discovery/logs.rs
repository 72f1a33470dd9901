//! Following a service's standard error to its log.

use std::fs::{self, Metadata};
use std::iter;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use tracer_core::model::{Name, Pid};

use super::trust::{TrustedFile, Unavailable, only_root_can_change};
use crate::host::fs::NodeFs;
use crate::host::identity::is_root_on_host;
use crate::host::procfs::{self, Task};

const STDIN: u32 = 0;
const STDERR: u32 = 2;
/// A supervisor, the shim under it, and a wrapper script or two.
const MAX_ANCESTORS: usize = 6;
const JOURNAL_SOCKET: &str = "/run/systemd/journal/stdout";
const JOURNAL_DIRECTORIES: [&str; 2] = ["/run/log/journal", "/var/log/journal"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogLocation {
    File(TrustedFile),
    Journal {
        /// Anybody can write to the journal under any tag, but not under another's unit.
        unit: Name,
        /// As podhold can open them. Each has a directory of journal files for each machine id.
        directories: Vec<PathBuf>,
    },
}

/// Where the standard error of `pid` ends up. `program` is what its log would be named after.
pub fn of_process(pid: Pid, program: &str) -> Result<LogLocation, Unavailable> {
    let mut writer = pid;
    for _ in 0..MAX_ANCESTORS {
        let stream = descriptor(writer, STDERR).ok_or(no_log("nowhere"))?;
        if stream.is_file() {
            return open_file(writer, STDERR).map(LogLocation::File);
        }
        if stream.file_type().is_socket() {
            return journal(writer).ok_or(no_log("a socket"));
        }
        if !stream.file_type().is_fifo() {
            return Err(no_log("a terminal or a device"));
        }
        // RKE2 and Talos write a file named for the program. k0s passes its lines on.
        let named = ancestors(writer).find_map(|pid| Some((pid, log_named(pid, program)?)));
        if let Some((supervisor, fd)) = named {
            return open_file(supervisor, fd).map(LogLocation::File);
        }
        if let Some((filter, fd)) = reader_of_standard_input(&stream).and_then(only_written_file) {
            return open_file(filter, fd).map(LogLocation::File);
        }
        let parent = ancestors(writer).next().filter(|pid| holds(*pid, &stream));
        writer = parent.ok_or(no_log("a pipe"))?;
    }
    Err(no_log("a pipe"))
}

fn no_log(destination: &'static str) -> Unavailable {
    Unavailable::NoLog { destination }
}

fn descriptor(pid: Pid, fd: u32) -> Option<Metadata> {
    fs::metadata(Task::process(pid).path(format!("fd/{fd}"))).ok()
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Up to the first that is not root's, whose files say nothing about the node.
fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| Some(Task::process(*pid).stat()?.parent);
    iter::successors(parent(&pid), parent)
        .take(MAX_ANCESTORS)
        .take_while(|pid| is_root_on_host(*pid))
}

fn descriptors(pid: Pid) -> Vec<u32> {
    procfs::numbers_in(&Task::process(pid).path("fd")).unwrap_or_default()
}

/// The type and inode of any open file, without a call to its file system's server.
fn cached_identity(pid: Pid, fd: u32) -> Option<(FileType, u64)> {
    let link = Task::process(pid).path(format!("fd/{fd}"));
    let wanted = StatxFlags::TYPE | StatxFlags::INO;
    let stat = rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    Some((FileType::from_raw_mode(stat.stx_mode.into()), stat.stx_ino))
}

fn is_pipe(pid: Pid, fd: u32, pipe: &Metadata) -> bool {
    cached_identity(pid, fd) == Some((FileType::Fifo, pipe.ino()))
}

fn holds(pid: Pid, pipe: &Metadata) -> bool {
    descriptors(pid)
        .into_iter()
        .any(|fd| is_pipe(pid, fd, pipe))
}

/// Such as `tee`, in `kubelet 2>&1 | tee FILE`.
fn reader_of_standard_input(pipe: &Metadata) -> Option<Pid> {
    let readers = procfs::each_process(|pid| is_pipe(pid, STDIN, pipe).then_some(pid));
    readers.ok()?.into_iter().find(|pid| is_root_on_host(*pid))
}

/// The mode of a descriptor's link says how it was opened.
fn is_written_file(pid: Pid, fd: u32) -> bool {
    let link = fs::symlink_metadata(Task::process(pid).path(format!("fd/{fd}")));
    link.is_ok_and(|link| link.mode() & libc::S_IWUSR != 0)
        && cached_identity(pid, fd).is_some_and(|(kind, _)| kind == FileType::RegularFile)
}

fn only_written_file(pid: Pid) -> Option<(Pid, u32)> {
    let mut files = descriptors(pid);
    files.retain(|fd| *fd != STDERR && is_written_file(pid, *fd));
    match files[..] {
        [fd] => Some((pid, fd)),
        _ => None,
    }
}

fn log_named(pid: Pid, program: &str) -> Option<u32> {
    let name = format!("{program}.log");
    descriptors(pid).into_iter().find(|fd| {
        let path = Task::process(pid).link(format!("fd/{fd}"));
        path.is_ok_and(|path| path.file_name() == name.as_bytes()) && is_written_file(pid, *fd)
    })
}

fn open_file(pid: Pid, fd: u32) -> Result<TrustedFile, Unavailable> {
    let (task, entry) = (Task::process(pid), format!("fd/{fd}"));
    let gone = || no_log("a file that has been closed");
    let path = task.link(&entry).map_err(|_| gone())?;
    let open = descriptor(pid, fd).ok_or_else(gone)?;
    let is_open_file =
        |file: &TrustedFile| fs::metadata(&file.open_at).is_ok_and(|it| is_same_file(&it, &open));
    match TrustedFile::check(&NodeFs::of(pid).ok_or_else(gone)?, &path) {
        Ok(file) if is_open_file(&file) => Ok(file),
        Err(untrusted @ Unavailable::Untrusted { .. }) => Err(untrusted),
        // It was removed by a rotation, or opened outside the process's mount namespace.
        _ if only_root_can_change(&open) => Ok(TrustedFile {
            path,
            open_at: task.path(entry),
        }),
        _ => Err(Unavailable::Untrusted {
            writable: path.clone(),
            path,
        }),
    }
}

fn journal(pid: Pid) -> Option<LogLocation> {
    let unit = Task::process(pid).cgroups().ok()?.unit()?;
    // A service's own namespace may hide the journal, as `InaccessiblePaths` does.
    let mut namespaces = [pid, Pid::INIT].into_iter().filter_map(NodeFs::of);
    let fs = namespaces.find(|fs| fs.exists(&fs.canonical(JOURNAL_SOCKET)))?;
    // The directories above are not checked: Ubuntu lets syslog write to /var/log, which gives
    // it no way to put a directory of root's there.
    let directories = JOURNAL_DIRECTORIES
        .iter()
        .map(|directory| fs.reach(&fs.canonical(directory)))
        .filter(|directory| fs::metadata(directory).is_ok_and(|it| only_root_can_change(&it)));
    Some(LogLocation::Journal {
        unit,
        directories: directories.collect(),
    })
}
