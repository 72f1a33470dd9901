//! `holders`: everything that holds a pod's paths.

use std::ffi::OsStr;
use std::path::{Component, Path};

use anyhow::ensure;
use tracer_core::Scope;
use tracer_core::model::NodePath;

use crate::cli::{HoldersArgs, NodeArgs};
use crate::exit::Exit;
use crate::output::{HolderLists, Output};
use crate::platform;
use crate::session::{Session, Use};

pub async fn run(args: &HoldersArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let mut session = Session::open(node, Use::Once).await?;
    let (mut pod, mut path) = (None, None);
    if let Some(target) = &args.target {
        let canonical = session.node.canonical_path(Path::new(target));
        let is_pod_path = is_pod_path(&session, &canonical);
        if is_plainly_a_path(target) {
            ensure!(
                is_pod_path,
                "{canonical} belongs to no pod on this node. Give a path under {}, a pod's logs or \
                 a container's rootfs; `podhold holders` alone lists every pod",
                session.node.roots().kubelet.join("pods")
            );
            path = Some(canonical);
        } else {
            // `shop/web-0` could be either.
            match session.engine.select(&target.to_string_lossy()) {
                Ok(uid) => pod = Some(uid),
                Err(_) if is_pod_path => path = Some(canonical),
                Err(error) => return Err(error.into()),
            }
        }
    }
    platform::leave_working_directory();
    session.engine.set_scope(Scope {
        pod,
        all_holders: true,
    });
    session.scan().await;
    let report = session.engine.holdings(path.as_ref());
    out.result(&report, HolderLists(&report, platform::clock().wall))?;
    Exit::of_verdict(false, report.is_inconclusive())
}

fn is_plainly_a_path(target: &OsStr) -> bool {
    let components: Vec<Component> = Path::new(target).components().collect();
    let is_name = |component: &Component| matches!(component, Component::Normal(_));
    components.len() > 2 || !components.iter().all(is_name)
}

/// The kubelet root and its `pods` directory stand for every pod.
fn is_pod_path(session: &Session, path: &NodePath) -> bool {
    let root = &session.node.roots().kubelet;
    !session.engine.places(path).is_empty() || path == root || *path == root.join("pods")
}
