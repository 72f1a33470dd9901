//! The kernel's layout, as the loader read it from the running kernel's BTF.

/// The value of a field that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

/// Declares the fields, and gives each the instruction into which the loader writes its value.
macro_rules! fields {
    ($(#[$about:meta])* pub enum Field { $($(#[$about_one:meta])* $name:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy)]
        #[cfg_attr(not(target_arch = "bpf"), derive(strum::EnumIter))]
        pub enum Field {
            $($(#[$about_one])* $name,)*
        }

        #[cfg(target_arch = "bpf")]
        impl Field {
            /// It is one instruction wherever the compiler can see which field this is.
            #[inline(always)]
            pub fn added_to(self, mut sum: u64) -> u64 {
                match self {
                    // SAFETY: it only adds a number to its one register.
                    $(Self::$name => unsafe {
                        core::arch::asm!(
                            "{} += {}",
                            inout(reg) sum,
                            const super::placeholder::FIRST_FIELD + Self::$name as u32,
                            options(pure, nomem, nostack),
                        )
                    },)*
                }
                sum
            }
        }
    };
}

fields! {
    /// A member's offset in its struct, or a size. The loader has each one's C name.
    pub enum Field {
        TaskFlags,
        TaskFs,
        TaskFiles,
        TaskMm,
        TaskNsproxy,
        TaskLeader,
        TaskParent,
        TaskPid,
        TaskTgid,
        TaskComm,
        TaskCgroups,
        TaskStarted,
        TaskSignal,
        TaskWorks,
        TaskCompatWord,
        TaskState,
        TaskBootStarted,
        TaskPendingSignals,
        TaskHandlers,
        HandlerActions,
        ActionSize,
        ActionHandler,
        SignalThreads,
        SignalLive,
        SiginfoCode,
        PidLevel,
        PidNumbers,
        UpidSize,
        UpidNumber,
        UpidNamespace,
        PidNamespaceInode,
        NsproxyMounts,
        MountNamespaceInode,
        FsRoot,
        FsCwd,
        PathMount,
        PathDentry,
        FilesTable,
        TableSize,
        TableFiles,
        FilePath,
        FileInode,
        FilePrivate,
        BackingFileUserPath,
        MmExe,
        VmaFile,
        MountVfs,
        MountRoot,
        MountSuper,
        MountParent,
        MountPoint,
        MountId,
        MountGroup,
        MountMaster,
        MountNamespace,
        MountChildren,
        MountSibling,
        DentryParent,
        DentryInode,
        DentryName,
        DentrySuper,
        InodeMode,
        InodePrivate,
        SuperDevice,
        CgroupSetLinks,
        CgroupLinkNode,
        CgroupLinkCgroup,
        CgroupNode,
        KernfsParent,
        KernfsName,
        KernfsPrivate,
        SocketSock,
        SockFamily,
        SockState,
        SockQueue,
        SkbSock,
        SkbFiles,
        UnixPath,
        UnixFilesInFlight,
        ScmCount,
        ScmFiles,
        UringCount,
        UringNodes,
        UringNodeFile,
        UringFlatFiles,
        UringPagedFiles,
        UringFileData,
        UringFileDataPages,
        BlockDeviceObject,
        BlockDeviceDisk,
        DiskPrivate,
        LoopFile,
    }
}
