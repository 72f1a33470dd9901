//! Boots the node once, unless one is up, and gives it to one test at a time.

use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use podhold_tests::{cluster, podhold_binary, skip};
use xtask::node::{self, Containerd, Lifetime, Node};

/// A static is never dropped, but a node that was booted here ends with this process.
static NODE: OnceLock<Result<Node>> = OnceLock::new();
/// Tests stop the node's services, and it has one CPU.
static TURN: Mutex<()> = Mutex::new(());

pub fn on_node(test: impl FnOnce()) {
    if !rustix::process::geteuid().is_root() {
        skip!("the node needs root: use `cargo xtask test`");
    }
    // A test that has failed has undone its fault all the same.
    let _turn = TURN.lock();
    if NODE.get().is_none()
        && let Some(reason) = node::why_unavailable()
    {
        skip!("this machine cannot run the node: {reason}");
    }
    current();
    cluster::connect(|| current().kubectl());
    test();
}

pub fn current() -> &'static Node {
    let node = NODE.get_or_init(prepare).as_ref();
    node.unwrap_or_else(|error| panic!("{error:#}"))
}

fn prepare() -> Result<Node> {
    let node = match Node::find()? {
        Some(node) => node,
        None => Node::start(Containerd::default(), Lifetime::Owner)?,
    };
    node.install_podhold(&podhold_binary())?;
    Ok(node)
}
