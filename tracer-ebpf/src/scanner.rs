//! Present state, read when the engine asks for it.

use std::sync::Arc;

use tracer_core::model::Gap;
use tracer_core::node::observation::{Inspection, Plan, Survey};
use tracer_core::node::source::Scanner;

use crate::bpf::iterators::LazyIterators;
use crate::host::discovery::LinuxHost;
use crate::host::inspect;
use crate::host::mounts::NodeMounts;
use crate::host::survey::{self, Bundles, ProcessSummary, Processes};

pub struct NodeScanner {
    node: Arc<LinuxHost>,
    has_surveyed: bool,
    bundles: Bundles,
    iterators: LazyIterators,
    server_waiters: inspect::ServerWaiters,
    /// What the inspection takes over from the survey.
    last: Option<(NodeMounts, Processes)>,
}

impl NodeScanner {
    pub fn new(node: Arc<LinuxHost>) -> Self {
        Self {
            node,
            has_surveyed: false,
            bundles: Bundles::default(),
            iterators: LazyIterators::start(),
            server_waiters: inspect::ServerWaiters::default(),
            last: None,
        }
    }

    /// The holders that no scan on this node can see.
    pub fn blind_spots(&mut self) -> Vec<Gap> {
        let mut gaps = match self.iterators.get() {
            Ok(iterators) => iterators.unseen_kinds(),
            Err(error) => vec![Gap::NoIterators(error.to_string())],
        };
        gaps.extend(inspect::pid_namespace_gap());
        gaps
    }
}

impl Scanner for NodeScanner {
    fn survey(&mut self) -> Survey {
        // The node has only just been located.
        if std::mem::replace(&mut self.has_surveyed, true) {
            self.node.refresh();
        }
        let (survey, surveyed) = survey::read(&self.node, &mut self.bundles);
        let summaries = survey
            .processes
            .iter()
            .map(|(pid, process)| (*pid, ProcessSummary::of(process)));
        self.last = Some((surveyed, summaries.collect()));
        survey
    }

    fn inspect(&mut self, plan: &Plan) -> Inspection {
        let Some((surveyed, processes)) = self.last.take() else {
            return Inspection::default();
        };
        inspect::read(
            &self.node,
            &surveyed,
            &processes,
            &mut self.iterators,
            &mut self.server_waiters,
            plan,
        )
    }
}
