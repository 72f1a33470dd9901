//! `bundle`: one file with all that a vendor asks for, of one pod or of the whole node.

mod archive;
mod cluster;
mod evidence;
mod log_lines;
mod past;
mod subject;

use std::io::Write;
use std::path::{self, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{PodRef, ResourceRef};
use tracer_diagnosis::Scope;
use tracer_report::history::History;
use tracer_report::spool::Spool;

use self::archive::Content;
use self::evidence::{Evidence, Kept};
use self::past::Named;
use self::subject::Subject;
use super::history;
use crate::cli::{BundleArgs, NodeArgs};
use crate::daemon::client::Client;
use crate::exit::Exit;
use crate::output::{Output, Verdicts, write_json_document};
use crate::platform::{self, LocalNode};
use crate::session::Inquiry;
use crate::snapshot_file::Destination;
use crate::sources::{self, ApiServer, KubeletFallback, Mentions};

/// How far before a teardown the logs are read, where they can be read from a time on.
const LOG_LEAD: SignedDuration = SignedDuration::from_hours(1);

pub async fn run(args: &BundleArgs, node: &NodeArgs, out: &mut Output) -> Result<Exit> {
    let destination = Destination::check(&args.file)?;
    let (node, state_dir) = (
        &with_absolute_paths(node),
        &path::absolute(&args.history.state_dir)?,
    );
    let daemon = Client::find(node).await?;
    let mut history = history::read(&args.history, daemon.as_ref()).await;

    let mut inquiry = Inquiry::with_journal(node, None).await?;
    let (located, engine) = (inquiry.session.node.clone(), &mut inquiry.session.engine);
    let select = |selector| Subject::select(selector, engine, history.as_ref().ok());
    let subject = args.history.pod.as_deref().map(select).transpose()?;
    engine.set_scope(Scope {
        pod: subject.as_ref().and_then(Subject::only_present),
        all_holders: subject.is_none(),
    });
    let engine = inquiry.conclude().await?;
    let (now, runtime) = (engine.now(), engine.runtime_version().cloned());
    let mut evidence = match &subject {
        None => Evidence::of_node(engine)?,
        Some(subject) => {
            let daemon = daemon.as_ref();
            Evidence::of_pod(subject, engine, Kept { daemon, state_dir }).await?
        }
    };
    if let (Some(subject), Some(filter), Ok(whole)) = (&subject, &mut evidence.filter, &mut history)
    {
        *whole = past::narrow(whole, subject, filter, Spool::new(Some(state_dir.clone())))?;
    }

    let api = ApiServer::connect(node, &located, KubeletFallback::AlsoWhenRefused).await?;
    add_findings(&mut evidence, history.as_ref().ok())?;
    let volumes = volumes(&mut evidence, api.as_ref()).await;
    let own_history = history.as_ref().ok().filter(|_| subject.is_some());
    let since = teardown_start(&evidence, own_history)?.saturating_sub(LOG_LEAD)?;
    let log_lines = log_lines(&mut evidence, &volumes, node, &located, since).await;
    let versions = json!({
        "podhold": env!("CARGO_PKG_VERSION"),
        "kernel": platform::kernel_release(),
        "runtime": runtime,
        "node": cluster::node_info(api.as_ref()).await,
    });

    let mut files = vec![
        (
            "verdict.txt",
            plain(Verdicts(&evidence.verdicts, evidence.time)),
        ),
        ("verdict.json", document(&evidence.verdicts)?),
        (
            "history.txt",
            (history.as_ref()).map_or_else(
                |error| plain(format_args!("{error:#}\n")),
                Content::HistoryAsText,
            ),
        ),
        ("log-lines.txt", Content::Bytes(log_lines)),
        ("volumes.json", document(&volumes)?),
        ("versions.json", document(&versions)?),
    ];
    if let Some(snapshot) = evidence.snapshot {
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(snapshot.json())?;
        files.push(("snapshot.json.gz", Content::Bytes(packed.finish()?)));
    }
    files.extend(
        history
            .iter()
            .map(|it| ("history.json", Content::HistoryAsJson(it))),
    );
    let bytes = destination.save(|out| archive::write(&files, now.as_second(), out))?;
    if let Destination::File(_) = destination {
        let (file, names) = (
            destination.name(),
            Vec::from_iter(files.iter().map(|(name, _)| *name)),
        );
        let named = match subject {
            Some(_) => "the pod and its culprit, with their processes and paths",
            None => "the node's pods, processes and paths",
        };
        let summary = format!(
            "Saved {file} ({} kB), with {}.\nIt names {named}, so look through it before you send it.\n",
            bytes.div_ceil(1000),
            names.join(", ")
        );
        out.result(
            &json!({"schema": SCHEMA, "file": file, "bytes": bytes, "files": names}),
            summary,
        )?;
    }
    Ok(Exit::Clear)
}

/// These are used again after the scan, for which podhold leaves its working directory.
fn with_absolute_paths(node: &NodeArgs) -> NodeArgs {
    let mut node = node.clone();
    let paths = [
        &mut node.kubeconfig,
        &mut node.kubelet_log,
        &mut node.runtime_log,
    ];
    for path in paths.into_iter().flatten() {
        *path = path::absolute(&*path).unwrap_or_else(|_| PathBuf::clone(path));
    }
    node
}

/// Adds the logged errors and the volumes that the findings name, now or in the past.
fn add_findings(evidence: &mut Evidence, history: Option<&History>) -> Result<()> {
    let mut named = Named::default();
    history
        .into_iter()
        .try_for_each(|it| named.add_history(it))?;
    let present = evidence.verdicts.pods.iter().flat_map(|it| &it.findings);
    (present.chain(&evidence.verdicts.node_findings)).for_each(|finding| named.add(finding));
    evidence.logged_errors.extend(named.logged_errors);
    evidence.volumes.extend(named.volumes);
    Ok(())
}

async fn volumes(evidence: &mut Evidence, api: Option<&ApiServer>) -> Vec<ResourceRef> {
    let volumes = std::mem::take(&mut evidence.volumes);
    // A volume that the pod has released may be another tenant's by now.
    let may_name = |namespace: &str| {
        let is_own = |pod: &PodRef| {
            pod.namespace
                .as_ref()
                .is_some_and(|it| it.as_str() == namespace)
        };
        evidence.filter.is_none() || evidence.pods.iter().any(is_own)
    };
    cluster::with_claims(api, volumes, may_name).await
}

fn teardown_start(evidence: &Evidence, history: Option<&History>) -> Result<Timestamp> {
    let latest = history
        .and_then(|history| history.pods().next_back())
        .transpose()?;
    let starts = evidence
        .verdicts
        .pods
        .iter()
        .filter_map(|it| it.status.started_at);
    Ok(starts
        .chain(latest.map(|it| it.began))
        .fold(evidence.time, Timestamp::min))
}

async fn log_lines(
    evidence: &mut Evidence,
    volumes: &[ResourceRef],
    node: &NodeArgs,
    located: &LocalNode,
    since: Timestamp,
) -> Vec<u8> {
    let handles = volumes.iter().filter_map(|volume| volume.handle.clone());
    let mut mentions = Mentions::new(&evidence.pods, evidence.containers.clone(), handles);
    let excerpts = sources::excerpts(node, located, &mut mentions, since).await;
    if let Some(filter) = &mut evidence.filter {
        filter.allow_own(&(volumes, mentions.learnt()));
    }
    log_lines::text(&evidence.logged_errors, &excerpts, evidence.filter.as_ref())
}

fn plain(text: impl std::fmt::Display) -> Content<'static> {
    Content::Bytes(
        anstream::adapter::strip_str(&text.to_string())
            .to_string()
            .into(),
    )
}

fn document(value: &impl Serialize) -> Result<Content<'static>> {
    let mut bytes = Vec::new();
    write_json_document(&mut bytes, value)?;
    Ok(Content::Bytes(bytes))
}
