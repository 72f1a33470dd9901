//! `replay`: the records that `watch` would have given for a Windows capture.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tracer_core::model::Name;
use tracer_core::model::text;
use tracer_core::node::observation::Call;
use tracer_etw::etl::{Capture, TraceFiles};
use tracer_etw::replay::{self, Lack, Options, Summary};

use crate::cli::{NodeArgs, ReplayArgs};
use crate::exit::Exit;
use crate::output::Output;

pub fn run(args: &ReplayArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let capture = read(&args.files)?;
    let spelled = |path: &Option<PathBuf>| {
        path.as_ref()
            .map(|path| path.to_string_lossy().into_owned())
    };
    // A capture does not name its machine.
    let first = args.files.first().and_then(|file| file.file_stem());
    let file_name = first.unwrap_or_default().to_string_lossy();
    let file_name = file_name.trim_end_matches(".etl");
    let options = Options {
        kubelet_root: spelled(&node.kubelet_root),
        pod_logs: spelled(&node.pod_logs),
        node_name: Name::new(node.node_name.as_deref().unwrap_or(file_name)),
        calls: args.calls,
        all_paths: args.all_paths,
    };
    let summary = replay::run(&capture, &options, |records| out.records(records))?;
    let lack = Lack::of(&capture).filter(|_| !summary.is_blocked);
    out.narration(conclusion(&capture, &summary, lack, args))?;
    for flaw in &capture.flaws {
        tracing::warn!("{flaw}; what it holds has been replayed");
    }
    if summary.ownerless_call_count > 0 && !args.all_paths {
        let calls = text::count(summary.ownerless_call_count, "call");
        tracing::warn!(
            "left out {calls} on container layers whose pod the capture does not tell; --all-paths shows them"
        );
    }
    if let Some(Call {
        op,
        path,
        error: Some(error),
        caller,
        ..
    }) = &summary.ownerless_refusal
    {
        tracing::warn!(
            "{op} {path} by {caller} failed with {error}; `podhold why` on the node says whose layer that is"
        );
    }
    if let Some(lack) = lack.filter(|_| !args.calls && !args.all_paths) {
        eprintln!(
            "podhold: the capture has no {lack}, so it cannot show a blocked teardown. `--calls` \
             lists what it has. To record one that can, run this in an administrator's PowerShell \
             while the pod is stuck:\n\n{}",
            replay::recording_commands()
        );
        return Ok(Exit::Failed);
    }
    Ok(if summary.is_blocked {
        Exit::Blocked
    } else {
        Exit::Clear
    })
}

fn read(files: &[PathBuf]) -> anyhow::Result<Capture> {
    let mut trace = TraceFiles::default();
    let cannot = |file: &Path| format!("cannot replay {}", file.display());
    for file in files {
        add(file, &mut trace).with_context(|| cannot(file))?;
    }
    let whole = trace.join();
    whole.with_context(|| files.first().map(|file| cannot(file)).unwrap_or_default())
}

fn add(file: &Path, trace: &mut TraceFiles) -> anyhow::Result<()> {
    let mut input = BufReader::new(File::open(file)?);
    if !input.fill_buf()?.starts_with(b"PK") {
        return Ok(trace.read(input)?);
    }
    // PerfView packs symbols and its own log beside the capture.
    let mut archive = zip::ZipArchive::new(input)?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name()?.into_owned();
        if name.to_ascii_lowercase().ends_with(".etl") && !name.starts_with("__MACOSX") {
            let read = trace.read(BufReader::new(entry));
            read.with_context(|| text::printable(&name).to_string())?;
        }
    }
    Ok(())
}

fn conclusion(
    capture: &Capture,
    summary: &Summary,
    lack: Option<Lack>,
    args: &ReplayArgs,
) -> String {
    let events = text::count(capture.events.len(), "file, disk or process event");
    let events = format!(
        "{events} among {}",
        text::count(capture.record_count, "record")
    );
    let pods = text::count(summary.pod_count, "pod");
    let outcome = match summary.pod_count {
        0 if args.all_paths => "None concerns a pod.".to_owned(),
        0 => "None concerns a pod; --all-paths shows every call.".to_owned(),
        _ if summary.is_blocked => {
            format!("They concern {pods}. A teardown is still blocked at the end.")
        }
        _ => match lack {
            Some(lack) => format!("They concern {pods}. It has no {lack}, so it gives no verdict."),
            None => format!("They concern {pods}. No teardown is blocked at the end."),
        },
    };
    format!("\nThe capture has {events}. {outcome}\n")
}
