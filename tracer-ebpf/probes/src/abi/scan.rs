//! The iterators' filter and records.

use super::Span;

/// Mounts with a higher id are treated as missing from the mount tables.
pub const MOUNT_ID_LIMIT: usize = 1 << 18;
/// How far up a chain of slave mounts a record reaches.
pub const GROUP_CHAIN_LEN: usize = 8;

pub const NO_PATH: u16 = u16::MAX;

numbered! {
    pub enum HoldKind {
        Fd,
        Cwd,
        Root,
        Exe,
        Mmap,
        Socket,
        InFlightFd,
        IoUring,
        Loop,
        /// A task has more descriptors or holds than one visit takes. The record has nothing else.
        Overflow,
    }

    /// What a record says of the mount that is held.
    pub enum Attachment {
        /// It is in the loader's mount tables.
        Listed,
        /// It is in none of them, so the record describes it.
        Unlisted,
        /// The same, but mounts inside it shield it from a propagated umount.
        Shielded,
        /// It is in no namespace any more.
        Detached,
    }

    /// The iterators that can run at the same time need a buffer each.
    pub enum ScanSlot {
        Tasks,
        Mappings,
    }
}

shared! {
    /// One bit a mount id.
    pub struct MountFilter {
        pub wanted: [u8; MOUNT_ID_LIMIT / 8],
        pub ignored: [u8; MOUNT_ID_LIMIT / 8],
        /// Of one process's holds on one mount in a row, only this many get a path.
        pub paths_in_a_row: u32,
        /// It tells this scan's rows from the last one's.
        pub scan: u32,
        /// Whether the iterator over tasks visits their descriptors too.
        pub walks_descriptors: u32,
    }

    /// A process, as its first thread shows it. Ids are in the loader's pid namespace.
    pub struct Process {
        /// The address of its set of cgroups.
        pub cgroups: u64,
        /// In nanoseconds since the boot.
        pub started: u64,
        pub pending_signals: u64,
        pub sigterm_handler: u64,
        pub pid: u32,
        pub parent: u32,
        pub state: u32,
        pub flags: u32,
        pub thread_count: u32,
        pub mount_namespace: u32,
        pub comm: [u8; 16],
    }

    /// A reference to a mount. Its spans count from the end of this header.
    pub struct Hold {
        /// A [`HoldKind`].
        pub kind: u8,
        /// An [`Attachment`].
        pub attachment: u8,
        pub data_len: u16,
        /// In the loader's pid namespace.
        pub pid: u32,
        /// The descriptor that leads to it, or -1.
        pub fd: i32,
        pub mount_id: u32,
        pub device: u32,
        pub comm: [u8; 16],
        /// Within the mount's file system. It starts at `NO_PATH` if it was left out.
        pub path: Span,
        /// Unlisted mounts: the mountpoint, within the parent's file system.
        pub site: Span,
        /// Unlisted mounts: the peer groups whose umounts reach the parent.
        pub groups: [u32; GROUP_CHAIN_LEN],
    }
}
