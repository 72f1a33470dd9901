//! What file and disk events have in common.

use tracer_core::mount::NamespaceId;
use tracer_core::observation::{Actor, Call, Errno, Op};
use tracer_core::path::NodePath;
use tracer_core::time::Span;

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
