//! Loading the iterators on a thread of their own, while the node is being located and surveyed.

use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use tracer_core::node::mount::{MountTable, NamespaceId};

use super::iterators::Iterators;
use super::loader::{IteratorLink, LoadError};
use super::processes;
use crate::host::inspect::{KernelScan, KernelScanner, Loop, Wanted};
use crate::host::survey::{Listed, ProcessLister};

/// The iterators of one [`NodeScanner`](crate::NodeScanner), which may still be loading.
pub struct ScanPrograms {
    /// The smallest program comes first. The others are waited for only if a plan has mounts.
    early: Receiver<IteratorLink>,
    processes: Option<IteratorLink>,
    /// The listing in which kubelet was looked for.
    first_listing: Option<Vec<Listed>>,
    loading: Option<JoinHandle<Result<Iterators, LoadError>>>,
    loaded: Option<Result<Iterators, LoadError>>,
}

impl ScanPrograms {
    /// Returns at once.
    pub fn load() -> Self {
        let (sender, early) = mpsc::channel();
        let load = move || Iterators::load(|program| drop(sender.send(program)));
        Self {
            early,
            processes: None,
            first_listing: None,
            loading: thread::Builder::new().spawn(load).ok(),
            loaded: None,
        }
    }

    /// Lists the processes, and keeps that for the first survey.
    pub(crate) fn list_first(&mut self) -> Option<&[Listed]> {
        self.first_listing = self.list();
        self.first_listing.as_deref()
    }

    pub(crate) fn iterators(&mut self) -> Result<&mut Iterators, LoadError> {
        let loaded = self.loaded.get_or_insert_with(|| {
            let joined = self.loading.take().and_then(|thread| thread.join().ok());
            joined.unwrap_or_else(|| Iterators::load(drop))
        });
        loaded.as_mut().map_err(|error| error.clone())
    }
}

impl ProcessLister for ScanPrograms {
    fn list(&mut self) -> Option<Vec<Listed>> {
        if self.processes.is_none() {
            self.processes = self.early.recv().ok();
        }
        processes::list(self.processes.as_ref()?)
            .inspect_err(|error| tracing::debug!("processes are read from /proc: {error}"))
            .ok()
    }

    fn list_earlier(&mut self) -> Option<Vec<Listed>> {
        self.first_listing.take().or_else(|| self.list())
    }
}

impl KernelScanner for ScanPrograms {
    fn scan(
        &mut self,
        wanted: &Wanted,
        table: &MountTable,
        node: NamespaceId,
        loops: &[Loop],
    ) -> Result<KernelScan, String> {
        self.iterators()
            .and_then(|iterators| iterators.scan(wanted, table, node, loops))
            .map_err(|error| error.to_string())
    }
}
