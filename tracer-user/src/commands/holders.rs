//! `holders`: everything that holds a pod's paths.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path};

use anyhow::ensure;
use jiff::Timestamp;
use tokio::time::Instant;
use tracer_core::model::{Holdings, NodePath, Report, text};
use tracer_diagnosis::{Engine, Scope};

use crate::cli::{HoldersArgs, NodeArgs};
use crate::exit::Exit;
use crate::output::{HolderLists, Output};
use crate::platform;
use crate::session::{Session, Use};
use crate::snapshot_file;

pub async fn run(args: &HoldersArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let (report, now) = match &args.from {
        Some(file) => replay(file, args.target.clone())?,
        None => scan(node, args.target.as_deref()).await?,
    };
    out.result(&report, HolderLists(&report, now))?;
    Exit::of_verdict(false, report.is_inconclusive())
}

async fn scan(
    node: &NodeArgs,
    target: Option<&OsStr>,
) -> anyhow::Result<(Report<Holdings>, Timestamp)> {
    let mut session = Session::open(node, Use::Once).await?;
    let canonical = |target: &OsStr| session.node.canonical_path(Path::new(target));
    let (scope, path) = resolve(&session.engine, target, canonical)?;
    platform::leave_working_directory();
    session.engine.set_scope(scope);
    if let Some(device) = path.clone().filter(is_device) {
        session.engine.ask_about_device(device);
    }
    let first_scan = Instant::now();
    session.scan().await;
    session.settle(first_scan).await;
    Ok((session.engine.holdings(path.as_ref()), session.engine.now()))
}

/// A path is taken by its text, since this machine's files are not the node's.
fn replay(file: &Path, target: Option<OsString>) -> anyhow::Result<(Report<Holdings>, Timestamp)> {
    let by_text = |target: &OsStr| NodePath::from_text(&text::decode(target.as_encoded_bytes()));
    snapshot_file::replay(
        file,
        move |engine| resolve(engine, target.as_deref(), by_text),
        |engine, path| (engine.holdings(path.as_ref()), engine.now()),
    )
}

/// The pods to scan, and the path whose holders alone are wanted.
fn resolve(
    engine: &Engine,
    target: Option<&OsStr>,
    canonical: impl Fn(&OsStr) -> NodePath,
) -> anyhow::Result<(Scope, Option<NodePath>)> {
    let scope = |pod| Scope {
        pod,
        all_holders: true,
    };
    let Some(target) = target else {
        return Ok((scope(None), None));
    };
    let path = canonical(target);
    let is_pod_path = is_pod_path(engine, &path);
    if is_plainly_a_path(target) {
        ensure!(
            is_pod_path || is_device(&path),
            "{path} belongs to no pod on this node. Give a path under {}, a pod's logs, a \
             container's rootfs, a volume's staging path or a block device; `podhold holders` \
             alone lists every pod",
            engine.roots().kubelet.join("pods")
        );
        return Ok((scope(None), Some(path)));
    }
    // `shop/web-0` could be either.
    match engine.select(&target.to_string_lossy()) {
        Ok(uid) => Ok((scope(Some(uid)), None)),
        Err(_) if is_pod_path => Ok((scope(None), Some(path))),
        Err(error) => Err(error.into()),
    }
}

fn is_device(path: &NodePath) -> bool {
    path.is_within(&NodePath::new("/dev")) && path.depth() > 1
}

fn is_plainly_a_path(target: &OsStr) -> bool {
    let components: Vec<Component> = Path::new(target).components().collect();
    let is_name = |component: &Component| matches!(component, Component::Normal(_));
    components.len() > 2 || !components.iter().all(is_name)
}

/// The kubelet root and its `pods` directory stand for every pod.
fn is_pod_path(engine: &Engine, path: &NodePath) -> bool {
    let root = &engine.roots().kubelet;
    !engine.places(path).is_empty() || path == root || *path == root.join("pods")
}
