//! Unix sockets hold the path that they are bound to, and the files in their queue.

use super::hold::note_path;
use crate::abi::{Field, HoldKind};
use crate::kernel::{self, Address, Path, SOCKET};
use crate::log;
use crate::scratch::{AGAIN, STOP, repeat, scratch};

const AF_UNIX: u16 = 1;
const TCP_LISTEN: u8 = 10;
const SCM_MAX_FD: u64 = 253;

/// A position in a list of socket buffers.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cursor {
    head: Address,
    at: Address,
}

impl Cursor {
    const EMPTY: Self = Self {
        head: Address::NULL,
        at: Address::NULL,
    };

    #[inline(always)]
    fn before(sock: Address) -> Self {
        let head = sock.member(Field::SockQueue);
        Self { head, at: head }
    }

    /// The messages of a socket, unless none of them carries a file.
    #[inline(always)]
    fn before_messages(sock: Address) -> Self {
        match sock.get::<u32>(Field::UnixFilesInFlight) {
            0 => Self::EMPTY,
            _ => Self::before(sock),
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<Address> {
        self.at = self.at.next();
        if self.at == self.head || self.at.is_null() {
            *self = Self::EMPTY;
            return None;
        }
        Some(self.at)
    }
}

#[repr(C)]
pub struct Queue {
    /// Of the message that is being read.
    files: Address,
    files_left: u64,
    messages: Cursor,
    /// A listener's connections that wait to be accepted, with messages of their own.
    connections: Cursor,
    /// A socket found in flight, whose queue is next.
    nested: Address,
}

#[inline(always)]
fn unix_sock(file: Address) -> Option<Address> {
    let sock = file.follow(Field::FilePrivate).follow(Field::SocketSock);
    (kernel::has(Field::UnixPath) && sock.get::<u16>(Field::SockFamily) == AF_UNIX).then_some(sock)
}

#[inline(always)]
fn note_binding(slot: u32, kind: HoldKind, sock: Address) {
    let path = Path::at(sock.member(Field::UnixPath));
    note_path(slot, kind as u32, path.mount.0, path.dentry.0);
}

#[inline(always)]
pub fn visit(slot: u32, file: Address) -> u32 {
    let Some(sock) = unix_sock(file) else {
        return STOP;
    };
    note_binding(slot, HoldKind::Socket, sock);
    scratch!(slot).scan.queue = Queue {
        files: Address::NULL,
        files_left: 0,
        messages: Cursor::EMPTY,
        connections: Cursor::EMPTY,
        nested: sock,
    };
    for _ in 0..128 {
        if queue_steps(slot) == STOP {
            return STOP;
        }
    }
    log::queue_too_long(scratch!(slot).scan.task.0.0);
    STOP
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn queue_step(slot: u32) -> u32 {
    let scan = &mut scratch!(slot).scan;
    scan.inner_steps += 1;
    let queue = &mut scan.queue;
    if queue.files_left != 0 {
        queue.files_left -= 1;
        note_in_flight(slot, queue.files.element(queue.files_left));
    } else if let Some(message) = queue.messages.advance() {
        let files = message.follow(Field::SkbFiles);
        queue.files = files.member(Field::ScmFiles);
        queue.files_left = u64::from(files.get::<u16>(Field::ScmCount)).min(SCM_MAX_FD);
    } else if let Some(connection) = queue.connections.advance() {
        queue.messages = Cursor::before_messages(connection.follow(Field::SkbSock));
    } else {
        let sock = core::mem::replace(&mut queue.nested, Address::NULL);
        if sock.is_null() {
            return STOP;
        }
        if sock.get::<u8>(Field::SockState) == TCP_LISTEN {
            queue.connections = Cursor::before(sock);
        } else {
            queue.messages = Cursor::before_messages(sock);
        }
    }
    AGAIN
}
repeat!(queue_steps = 128 * queue_step);

#[inline(always)]
fn note_in_flight(slot: u32, file: Address) -> u32 {
    let path = Path::of_file(file);
    note_path(
        slot,
        HoldKind::InFlightFd as u32,
        path.mount.0,
        path.dentry.0,
    );
    if kernel::file_type(file.follow(Field::FileInode)) == SOCKET
        && let Some(sock) = unix_sock(file)
    {
        note_binding(slot, HoldKind::InFlightFd, sock);
        scratch!(slot).scan.queue.nested = sock;
    }
    0
}
