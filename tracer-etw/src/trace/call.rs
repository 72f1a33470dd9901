//! What file and disk events have in common.

use tracer_core::model::{Errno, NodePath, Op, Span};
use tracer_core::node::mount::NamespaceId;
use tracer_core::node::observation::{Actor, Call};

pub fn call(op: Op, path: NodePath, span: Span, caller: Actor, error: Option<Errno>) -> Call {
    Call {
        op,
        path,
        target: None,
        is_truncated: false,
        error,
        span,
        caller,
        namespace: NamespaceId::default(),
        opened: None,
    }
}

pub fn is_disk_file(path: &NodePath) -> bool {
    let name = path.file_name();
    name.ends_with(b".vhdx") || name.ends_with(b".vhd")
}
