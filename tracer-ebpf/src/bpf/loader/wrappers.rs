//! The kernel functions through which the traced system calls come in. Unlike the
//! functions below them, they keep their names from release to release.

/// Runs what a system call left for the way back to user space, such as freeing a mount.
pub const TASK_WORK: &str = "task_work_run";

pub struct Wrapper {
    pub name: &'static str,
    /// Of the others, a kernel has those that its support for 32-bit processes needs.
    pub is_native: bool,
}

impl Wrapper {
    /// A close or a dup is dealt with on entry.
    pub fn needs_exit(&self) -> bool {
        !self.name.ends_with("_close") && !self.name.contains("_dup")
    }
}

macro_rules! wrappers {
    ($($prefix:literal, $is_native:literal: [$($call:ident)*];)*) => {
        pub const WRAPPERS: &[Wrapper] = &[$($(Wrapper {
            name: concat!($prefix, stringify!($call)),
            is_native: $is_native,
        },)*)*];
    };
}

#[cfg(target_arch = "x86_64")]
wrappers! {
    "__x64_sys_", true: [
        openat open creat openat2 unlink unlinkat rmdir rename renameat renameat2 umount
        kill pidfd_send_signal close dup dup2 dup3
    ];
    "__ia32_compat_sys_", false: [open openat];
    "__ia32_sys_", false: [
        creat openat2 unlink unlinkat rmdir rename renameat renameat2 umount oldumount
        kill pidfd_send_signal close dup dup2 dup3
    ];
}

#[cfg(target_arch = "aarch64")]
wrappers! {
    "__arm64_sys_", true: [
        openat openat2 unlinkat renameat renameat2 umount kill pidfd_send_signal close dup dup3
    ];
    "__arm64_compat_sys_", false: [open openat];
    "__arm64_sys_", false: [creat unlink rmdir rename dup2];
}
