//! `bundle`: has the daemon on a pod's node write one file for a vendor's ticket.

use std::io::Write;

use anyhow::{Context, Result, bail};
use serde_json::json;
use tracer_core::model::record::SCHEMA;

use crate::cli::{BundleArgs, Cli, HistoryArgs};
use crate::fleet::Fleet;
use crate::kubectl::{Kubectl, Scope};
use crate::output::{self, Exit};
use crate::{past, select};

pub fn run(cli: &Cli, kubectl: &Kubectl, args: &BundleArgs) -> Result<Exit> {
    let mut draft = past::draft_beside(&args.file)?;
    let (node, pod) = locate(cli, kubectl, &args.history)?;
    let mut words = Vec::from(["podhold", "bundle", "--file=-"].map(String::from));
    words.extend(
        args.history
            .range
            .since
            .map(|since| format!("--since={}", since.as_secs_f64())),
    );
    words.extend(pod.into_iter().flat_map(|pod| ["--".to_owned(), pod]));
    let fleet = Fleet::find(kubectl, cli);
    let bytes = fleet
        .pod_on(&node)
        .and_then(|it| kubectl.exec(&it.metadata.namespace, &it.metadata.name, &words));
    let bytes = bytes.with_context(|| format!("cannot get a bundle from the node {node}"))?;
    let file = args.file.display().to_string();
    draft
        .write_all(&bytes)
        .with_context(|| format!("cannot write {file}"))?;
    draft.persist(&args.file)?;
    let summary = format!(
        "Saved {file} ({} kB).\nIt names the node's pods, processes and paths, so look through it before you send it.\n",
        bytes.len().div_ceil(1000)
    );
    let result = json!({"schema": SCHEMA, "file": file, "bytes": bytes.len(), "node": node});
    output::result(cli.output, &result, summary).map(|()| Exit::Clear)
}

/// The node, and what it calls the pod. Of several pods that had a name, the latest is meant.
fn locate(cli: &Cli, kubectl: &Kubectl, args: &HistoryArgs) -> Result<(String, Option<String>)> {
    let name = match (&args.range.nodes[..], &args.pod) {
        ([node], pod) => return Ok((node.clone(), pod.clone())),
        ([], Some(name)) => name,
        _ => bail!("a bundle is of one node: name a pod, or give --node once"),
    };
    let (scope, bare) = name
        .split_once('/')
        .map_or((Scope::of(cli), &**name), |(first, rest)| {
            (Scope::Namespace(first), rest)
        });
    let present = select::pod(kubectl, scope, bare).ok();
    let present = present.and_then(|pod| {
        Some((
            pod.is_deleted(),
            pod.spec.node_name.clone()?,
            pod.uid_on_node().to_owned(),
        ))
    });
    if let Some((true, node, uid)) = present {
        return Ok((node, Some(uid)));
    }
    let gone = past::read_history(cli, kubectl, args)?.0.pods.pop();
    let gone = gone.map(|it| (it.node.as_str().to_owned(), it.pod.uid.as_str().to_owned()));
    let found = gone.or(present.map(|(_, node, uid)| (node, uid)));
    let (node, uid) = found
        .with_context(|| format!("no pod \"{name}\" is in the cluster or in a node's history"))?;
    Ok((node, Some(uid)))
}
