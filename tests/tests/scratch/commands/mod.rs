//! The command line: what it takes, what it prints, and how it fails.

mod api_server;
mod holder_lists;
mod kubelet_kubeconfig;
mod logs;
mod options;
mod output;
mod record;
mod self_checks;
mod snapshots;
mod surroundings;
mod why;

use std::path::PathBuf;

use podhold_tests::Actor;

use crate::stage::{Node, Pod};

/// `shop/web-0`, stuck on a volume that `fluent-bit` holds.
struct Stuck {
    holder: Actor,
    volume: PathBuf,
    pod: Pod,
    node: Node,
}

impl Stuck {
    fn new() -> Self {
        let node = Node::new();
        let pod = node.pod("web-0");
        let volume = pod.memory_volume("cache");
        let mut holder = Actor::named("fluent-bit");
        holder.open(volume.join("data"));
        Self {
            holder,
            volume,
            pod,
            node,
        }
    }
}
