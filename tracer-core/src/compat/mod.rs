//! The public names of release 0.1.0. Nothing in the workspace uses them.

#[cfg(test)]
mod tests;

use crate::engine::{Checkpoint, Engine, Urgency};

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod finding {
    pub use crate::model::{
        Basis, Cause, CauseIter, Effect, FailedCall, Finding, finalizer_removal,
    };
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod holder {
    pub use crate::model::{Holder, HolderKind, Via};
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod id {
    pub use crate::model::{ContainerId, Name, Pid, PodName, PodRef, PodUid};
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::node::layout`")]
pub mod layout {
    pub use crate::model::{Volume, VolumeType};
    pub use crate::node::cgroup::{CgroupOwner, systemd_unit};
    pub use crate::node::layout::*;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::node::mount`")]
pub mod mount {
    pub use crate::node::mount::*;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::node::observation`")]
pub mod observation {
    pub use crate::model::{AccessMask, Errno, Fd, Gap, HandleValue, LossSite, LossSiteIter, Op};
    pub use crate::node::observation::*;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod path {
    pub use crate::model::{ELISION, NodePath};
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model::record`")]
pub mod record {
    pub use crate::model::record::*;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model::record`")]
pub mod recorded;

#[deprecated(since = "0.2.0", note = "use `tracer_core::stats`")]
#[expect(deprecated, reason = "it takes the types of `recorded`")]
pub mod run;

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod select {
    pub use crate::model::SelectError;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod shell {
    pub use crate::model::Command;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::node::source`")]
pub mod source {
    pub use crate::node::source::*;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model::text`")]
pub mod text {
    pub use crate::model::text::*;
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod time {
    pub use crate::model::{Clock, Moment, Nanoseconds, Span};
}

#[deprecated(since = "0.2.0", note = "use `tracer_core::model`")]
pub mod verdict {
    pub use crate::model::{Holdings, Phase, PhaseIter, Reason, Report, State, Status, Verdict};
}

#[deprecated(since = "0.2.0", note = "use `Checkpoint`")]
pub type Memo = Checkpoint;

impl Engine {
    #[deprecated(since = "0.2.0", note = "use `begin_scan`")]
    pub fn begin_look(&mut self) {
        self.begin_scan();
    }

    #[deprecated(since = "0.2.0", note = "use `reschedule`")]
    pub fn hasten(&mut self, urgency: Urgency) {
        self.reschedule(urgency);
    }

    #[deprecated(since = "0.2.0", note = "use `checkpoints`")]
    pub fn memos(&self) -> Vec<Checkpoint> {
        self.checkpoints()
    }
}
