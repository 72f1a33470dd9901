//! `replay`: the records that `watch` would have given for a Windows capture.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::Context;
use tracer_core::id::Name;
use tracer_core::model::text;
use tracer_core::observation::Call;
use tracer_etw::etl::Capture;
use tracer_etw::replay::{self, Options, Summary};

use crate::cli::{NodeArgs, ReplayArgs};
use crate::exit::Exit;
use crate::output::Output;

pub fn run(args: &ReplayArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let file = File::open(&args.file).map_err(Into::into);
    let capture = file.and_then(|file| Capture::read(BufReader::new(file)));
    let capture = capture.with_context(|| format!("cannot replay {}", args.file.display()))?;
    let spelled = |path: &Option<PathBuf>| {
        path.as_ref()
            .map(|path| path.to_string_lossy().into_owned())
    };
    // A capture does not name its machine.
    let file_name = args.file.file_stem().unwrap_or_default().to_string_lossy();
    let options = Options {
        kubelet_root: spelled(&node.kubelet_root),
        pod_logs: spelled(&node.pod_logs),
        node_name: Name::new(node.node_name.as_deref().unwrap_or(&file_name)),
        calls: args.calls,
        all_paths: args.all_paths,
    };
    let summary = replay::run(&capture, &options, |records| out.records(records))?;
    out.narration(conclusion(&capture, &summary, args))?;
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
    Ok(if summary.is_blocked {
        Exit::Blocked
    } else {
        Exit::Clear
    })
}

fn conclusion(capture: &Capture, summary: &Summary, args: &ReplayArgs) -> String {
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
        _ => format!("They concern {pods}. No teardown is blocked at the end."),
    };
    format!("\nThe capture has {events}. {outcome}\n")
}
