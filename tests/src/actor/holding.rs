//! The ways in which an actor can take hold of a path.

use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{AF_UNIX, AT_FDCWD, MAP_SHARED, O_RDONLY, PROT_READ, SOCK_STREAM};
use rustix::io::Errno;

use super::{Actor, Request, Syscall};
use crate::syscall;

const IORING_REGISTER_FILES: i32 = 2;
const SIZE_OF_IO_URING_PARAMS: usize = 120;

impl Actor {
    #[track_caller]
    pub fn open(&mut self, path: impl AsRef<Path>) -> RawFd {
        self.must(syscall!(SYS_openat, AT_FDCWD, &path, O_RDONLY))
    }

    pub fn close(&mut self, fd: RawFd) {
        self.must(syscall!(SYS_close, fd));
    }

    #[track_caller]
    pub fn chdir(&mut self, path: impl AsRef<Path>) {
        self.must(syscall!(SYS_chdir, &path));
    }

    /// Changes the root directory alone, and leaves the working directory outside it.
    pub fn chroot(&mut self, path: &Path) {
        self.must(syscall!(SYS_chroot, path));
    }

    /// Maps a file and closes its descriptor.
    pub fn map(&mut self, path: &Path) {
        let fd = self.open(path);
        self.must(syscall!(SYS_mmap, 0, 1, PROT_READ, MAP_SHARED, fd, 0));
        self.close(fd);
    }

    /// Listens on a unix socket, bound by a relative name so that any length of path will do.
    pub fn listen(&mut self, path: &Path) -> RawFd {
        let socket = self.with_new_socket(libc::SYS_bind, path);
        // Nothing accepts, and every podhold on the machine connects to a process named kubelet.
        self.must(syscall!(SYS_listen, socket, 4096));
        socket
    }

    pub fn connect(&mut self, path: &Path) -> RawFd {
        self.with_new_socket(libc::SYS_connect, path)
    }

    /// Sends `passenger` into `socket` and closes it, so that only the message refers to the file.
    pub fn send_away(&mut self, passenger: RawFd, socket: RawFd) {
        self.request(&Request::SendDescriptor { socket, passenger });
        self.close(passenger);
    }

    pub fn accept(&mut self, listener: RawFd) -> RawFd {
        self.must(syscall!(SYS_accept, listener, 0, 0))
    }

    /// Registers a file with a new io_uring and closes its descriptor. Fails where io_uring is off.
    pub fn register_with_io_uring(&mut self, path: &Path) -> Result<(), Errno> {
        let parameters = vec![0; SIZE_OF_IO_URING_PARAMS];
        let ring = self.call(syscall!(SYS_io_uring_setup, 1, parameters))? as RawFd;
        let fd = self.open(path);
        let files = fd.to_ne_bytes().to_vec();
        self.must(syscall!(
            SYS_io_uring_register,
            ring,
            IORING_REGISTER_FILES,
            files,
            1
        ));
        self.close(fd);
        Ok(())
    }

    pub fn watch_with_inotify(&mut self, path: &Path) {
        let inotify = self.must(syscall!(SYS_inotify_init1, 0));
        let events = u64::from(libc::IN_ALL_EVENTS);
        self.must(syscall!(SYS_inotify_add_watch, inotify, path, events));
    }

    /// Binds or connects, from the socket's directory. Leaves the actor in `/`.
    fn with_new_socket(&mut self, number: libc::c_long, path: &Path) -> RawFd {
        let mut address = (AF_UNIX as libc::sa_family_t).to_ne_bytes().to_vec();
        address.extend(path.file_name().expect("a socket's name").as_bytes());
        let length = address.len() as u64;
        let socket = self.must(syscall!(SYS_socket, AF_UNIX, SOCK_STREAM, 0));
        let arguments = vec![socket.into(), address.into(), length.into()];
        self.chdir(path.parent().expect("a socket's directory"));
        self.must(Syscall { number, arguments });
        self.chdir("/");
        socket
    }
}
