//! `bundle`: one file with all that a vendor asks for.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Value, json};
use tracer_core::model::record::{Body, SCHEMA};
use tracer_core::model::{Finding, LogQuote, PodUid, Report, ResourceRef, Verdict, text};
use tracer_core::{Engine, Scope};
use tracer_report::history::History;

use super::history;
use crate::cli::{BundleArgs, NodeArgs};
use crate::exit::Exit;
use crate::output::{Output, Verdicts, write_json_document};
use crate::platform;
use crate::session::Inquiry;
use crate::snapshot_file::Destination;
use crate::sources::{ApiServer, KubeletFallback, api};

pub async fn run(args: &BundleArgs, node: &NodeArgs, out: &mut Output) -> Result<Exit> {
    let destination = Destination::check(&args.file)?;
    let history = history::read(&args.history, node).await;
    let mut inquiry = Inquiry::with_journal(node, None).await?;
    let located = inquiry.session.node.clone();
    inquiry.session.engine.set_scope(Scope {
        pod: None,
        all_holders: true,
    });
    let mut engine = inquiry.conclude().await?;

    let past = history.as_ref().ok();
    let pods = select(args.history.pod.as_deref(), &engine, past)?;
    let mut verdicts = engine.verdicts();
    if let Some(pods) = &pods {
        verdicts
            .pods
            .retain(|verdict| pods.contains(&verdict.status.pod.uid));
    }
    let findings = Vec::from_iter(findings(&verdicts, past));
    let mut log_lines = engine.logged_errors(pods.as_ref());
    log_lines.extend(findings.iter().filter_map(|finding| finding.logged.clone()));
    let mut volumes = engine.csi_volumes(pods.as_ref());
    volumes.extend(
        findings
            .iter()
            .filter_map(|finding| finding.resource.clone()),
    );
    let api = ApiServer::connect(node, &located, KubeletFallback::AlsoWhenRefused).await?;
    let versions = json!({
        "podhold": env!("CARGO_PKG_VERSION"),
        "kernel": platform::kernel_release(),
        "runtime": engine.runtime_version(),
        "node": node_info(api.as_ref()).await,
    });
    let volumes = with_claims(api.as_ref(), volumes).await;

    let snapshot = engine
        .snapshot()
        .context("cannot save a snapshot of this node")?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&snapshot)?;
    let mut files = vec![
        ("verdict.txt", plain(Verdicts(&verdicts, engine.now()))),
        ("verdict.json", document(&verdicts)?),
        (
            "history.txt",
            history
                .as_ref()
                .map_or_else(|error| plain(format_args!("{error:#}\n")), plain),
        ),
        ("log-lines.txt", log_text(&log_lines)),
        ("volumes.json", document(&volumes)?),
        ("versions.json", document(&versions)?),
        ("snapshot.json.gz", packed.finish()?),
    ];
    files.extend(
        past.map(document)
            .transpose()?
            .map(|json| ("history.json", json)),
    );
    let bytes = destination.save(&archive(&files, engine.now().as_second())?)?;
    if let Destination::File(_) = destination {
        let (file, names) = (
            destination.name(),
            Vec::from_iter(files.iter().map(|(name, _)| *name)),
        );
        let summary = format!(
            "Saved {file} ({} kB), with {}.\n\
             It names the node's pods, processes and paths, so look through it before you send it.\n",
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

/// The pods that the operator means, on the node or in its history. `None` is all of them.
fn select(
    selector: Option<&str>,
    engine: &Engine,
    past: Option<&History>,
) -> Result<Option<BTreeSet<PodUid>>> {
    let Some(selector) = selector else {
        return Ok(None);
    };
    let gone = past.iter().flat_map(|history| &history.pods);
    let mut pods = BTreeSet::from_iter(gone.map(|history| history.pod.uid.clone()));
    match engine.select(selector) {
        Ok(uid) => _ = pods.insert(uid),
        Err(error) if pods.is_empty() => return Err(error.into()),
        Err(_) => {}
    }
    Ok(Some(pods))
}

fn findings<'a>(
    verdicts: &'a Report<Verdict>,
    past: Option<&'a History>,
) -> impl Iterator<Item = &'a Finding> {
    let records = past
        .into_iter()
        .flat_map(|it| &it.pods)
        .flat_map(|pod| &pod.timeline);
    let earlier = records.filter_map(|record| match &record.body {
        Body::Finding(found) => Some(&found.finding),
        _ => None,
    });
    let present = verdicts.pods.iter().flat_map(|verdict| &verdict.findings);
    present.chain(&verdicts.node_findings).chain(earlier)
}

/// What the Node says of kubelet, the runtime and the system.
async fn node_info(server: Option<&ApiServer>) -> Option<Value> {
    let server = server?;
    let node = server.get::<Value>("/api/v1/nodes", server.node().as_str());
    let info = api::within(DEADLINE, node).await.ok()??["status"]["nodeInfo"].take();
    let wanted = [
        "kubeletVersion",
        "containerRuntimeVersion",
        "osImage",
        "architecture",
    ];
    Some(
        wanted
            .into_iter()
            .map(|field| (field, info[field].clone()))
            .collect(),
    )
}

const DEADLINE: std::time::Duration = std::time::Duration::from_secs(2);

/// Each volume once, with its claim if the API server says.
async fn with_claims(server: Option<&ApiServer>, all: Vec<ResourceRef>) -> Vec<ResourceRef> {
    let mut volumes: Vec<ResourceRef> = Vec::new();
    for volume in all {
        let is_same = |known: &&mut ResourceRef| {
            (&known.volume, &known.driver) == (&volume.volume, &volume.driver)
        };
        match volumes.iter_mut().find(is_same) {
            Some(known) => known.claim = known.claim.take().or(volume.claim),
            None => volumes.push(volume),
        }
    }
    let lookups = volumes
        .iter_mut()
        .filter(|it| it.claim.is_none())
        .map(async |volume| {
            let object = server?.get::<Value>(
                "/api/v1/persistentvolumes",
                volume.volume.as_ref()?.as_str(),
            );
            let claim = api::within(DEADLINE, object).await.ok()??["spec"]["claimRef"].take();
            let claim = format!(
                "{}/{}",
                claim["namespace"].as_str()?,
                claim["name"].as_str()?
            );
            volume.claim.replace(tracer_core::model::Name::new(claim))
        });
    futures_util::future::join_all(lookups).await;
    volumes
}

fn log_text(quotes: &[LogQuote]) -> Vec<u8> {
    let mut seen = BTreeSet::new();
    let lines = quotes
        .iter()
        .filter(|quote| seen.insert(&quote.message))
        .map(|quote| {
            let time = quote
                .time
                .map_or(String::new(), |time| format!("{time:.3} "));
            format!(
                "{time}{} ({}): {}\n",
                quote.writer,
                text::count(quote.count.max(1), "time"),
                quote.message
            )
        });
    String::from_iter(lines).into()
}

fn plain(text: impl std::fmt::Display) -> Vec<u8> {
    anstream::adapter::strip_str(&text.to_string())
        .to_string()
        .into()
}

fn document(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write_json_document(&mut bytes, value)?;
    Ok(bytes)
}

fn archive(files: &[(&str, Vec<u8>)], second: i64) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(second.try_into().unwrap_or(0));
        archive.append_data(&mut header, format!("podhold-bundle/{name}"), &bytes[..])?;
    }
    Ok(archive.into_inner()?)
}
