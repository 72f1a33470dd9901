//! podhold's source on Linux.
//!
//! A [`LinuxHost`] says where kubelet and the runtime keep things. A [`NodeScanner`]
//! reads present state from there, and [`Probes`] report calls as they are made.
//!
//! Nothing here resolves a path into a pod's mount: that would hold the mount for a
//! moment, and for ever if its server is dead.

#![cfg(target_os = "linux")]

#[path = "../probes/src/abi/mod.rs"]
mod abi;
mod bpf;
mod host;
mod scanner;

pub use bpf::loader::LoadError;
pub use bpf::loading::ScanPrograms;
pub use bpf::tracer::{Attach, Probes};
pub use host::clock::clock;
pub use host::discovery::{
    LinuxHost, LocateError, LogLocation, NodeOptions, RuntimeEndpoint, TrustedFile, Unavailable,
    check_privilege, kernel_release,
};
pub use scanner::NodeScanner;
use tracer_core::model::Pid;

use crate::host::discovery::is_kubelets_name;
use crate::host::watchdog::Watched;

impl LinuxHost {
    /// Finds kubelet and the runtime, wherever `options` leaves that open.
    pub fn locate(options: &NodeOptions) -> Result<Self, LocateError> {
        check_privilege()?;
        Self::locate_among(options, None)
    }

    /// The same, but sooner: the kernel lists the processes' names, so that `/proc` is not read for each.
    pub fn locate_with(
        options: &NodeOptions,
        programs: &mut ScanPrograms,
    ) -> Result<Self, LocateError> {
        check_privilege()?;
        let suspects = programs.list_first().map(|listed| {
            let suspects = listed.iter().filter(|process| {
                let stat = process.stat.as_ref();
                stat.is_none_or(|stat| is_kubelets_name(stat.comm.as_str().as_bytes()))
            });
            suspects.map(|process| process.pid).collect()
        });
        Self::locate_among(options, suspects)
    }

    fn locate_among(
        options: &NodeOptions,
        suspects: Option<Vec<Pid>>,
    ) -> Result<Self, LocateError> {
        let options = options.clone();
        let mut discovery = Watched::start(move || Self::discover(&options, suspects));
        let discovered = discovery.wait();
        discovered.map_err(|stall| LocateError::Stalled(stall.to_string()))?
    }
}
