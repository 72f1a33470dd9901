//! `history`, `record` and `report`: what every node's daemon has recorded.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Context, Result, ensure};
use flate2::write::GzEncoder;
use serde_json::json;
use tempfile::NamedTempFile;
use tracer_core::model::record::{Body, Record, SCHEMA};
use tracer_core::model::text::count;
use tracer_core::stats::Tally;
use tracer_report::history::{History, Selection};
use tracer_report::report::{Report, html, text};

use crate::cli::{Cli, HistoryArgs, RecordArgs, ReportArgs};
use crate::fleet::{Fleet, Silent, side_by_side};
use crate::kubectl::{Kubectl, Scope};
use crate::objects::Pod;
use crate::output::{self, Exit};

const SLOWEST: usize = 10;
/// A pod's directory goes with kubelet's next housekeeping after its object.
const HOUSEKEEPING: Duration = Duration::from_secs(4);

struct Query<'a> {
    nodes: &'a [String],
    pod: Option<String>,
    /// How far back from `asked`. A daemon is told a duration, so its clock need not agree.
    since: Option<Duration>,
    asked: Instant,
}

impl Query<'_> {
    /// Gives each node's records to `take`, one node at a time. Returns what is missing, in words.
    fn collect(
        &self,
        cli: &Cli,
        kubectl: &Kubectl,
        take: impl FnMut(Vec<Record>) + Send,
    ) -> Result<Vec<String>> {
        let fleet = Fleet::find(kubectl, cli);
        let nodes = match self.nodes {
            [] => fleet.nodes()?,
            some => some.iter().map(String::as_str).collect(),
        };
        let take = Mutex::new(take);
        let results = side_by_side(&nodes, fleet.parallel, |node| {
            let records = self.ask(&fleet, node)?;
            take.lock().unwrap_or_else(PoisonError::into_inner)(records);
            anyhow::Ok(())
        });
        let mut silent = Silent::default();
        for (node, result) in nodes.iter().zip(&results) {
            if let Err(error) = result {
                silent.note(node, format!("{error:#}"));
            }
        }
        let warnings = Vec::from_iter(
            silent
                .lines(20)
                .map(|nodes| format!("no records from {nodes}")),
        );
        ensure!(results.iter().any(Result::is_ok), warnings.join("\n"));
        Ok(warnings)
    }

    fn ask(&self, fleet: &Fleet, node: &str) -> Result<Vec<Record>> {
        let daemon = fleet.connect(node)?;
        let since = self.since.map(|since| since + self.asked.elapsed());
        let parse = |lines: &[u8]| -> Result<Vec<Record>> {
            let lines = String::from_utf8_lossy(lines);
            let records = lines
                .lines()
                .filter_map(|line| Record::parse(line).transpose());
            records
                .collect::<Result<_, _>>()
                .context("its daemon's records cannot be read")
        };
        let mut records = parse(&daemon.records(self.pod.as_deref(), since)?)?;
        // `compare` needs to know which release measured a run.
        if let Some(first) = records
            .first()
            .filter(|_| self.pod.is_none())
            .map(|it| it.time)
        {
            let start = parse(&daemon.start().unwrap_or_default())?.into_iter();
            let start = start.filter(|it| matches!(it.body, Body::Start(_)) && it.time < first);
            records.splice(..0, start.map(|it| Record { time: first, ..it }));
        }
        Ok(records)
    }
}

/// The history of the pod that the user names, with what is missing from it.
pub fn read_history(
    cli: &Cli,
    kubectl: &Kubectl,
    args: &HistoryArgs,
) -> Result<(History, Vec<String>)> {
    let pod = args
        .pod
        .as_deref()
        .map(|pod| pod.strip_prefix("pod/").unwrap_or(pod).to_owned());
    let query = Query {
        nodes: &args.range.nodes,
        pod: pod.clone(),
        since: args.range.since,
        asked: Instant::now(),
    };
    let mut records = Vec::new();
    let warnings = query.collect(cli, kubectl, |more| records.extend(more))?;
    if let (Scope::Namespace(wanted), false) = (
        Scope::of(cli),
        pod.as_ref().is_some_and(|it| it.contains('/')),
    ) {
        let namespace = |record: &Record| record.pod.as_ref()?.namespace.clone();
        records.retain(|record| namespace(record).is_some_and(|own| own.as_str() == wanted));
    }
    Ok((
        History::new(records, &Selection { pod, since: None }),
        warnings,
    ))
}

pub fn history(cli: &Cli, kubectl: &Kubectl, args: &HistoryArgs) -> Result<Exit> {
    let (history, warnings) = read_history(cli, kubectl, args)?;
    warnings
        .iter()
        .for_each(|warning| output::complain(warning));
    if let Some(pod) = &args.pod {
        ensure!(
            !history.pods.is_empty(),
            "no node that answered has a teardown of \"{pod}\" in that time. If its node has been removed, search the cluster's logs for its name"
        );
    }
    output::result(cli.output, &history, &history).map(|()| Exit::Clear)
}

pub fn report(cli: &Cli, kubectl: &Kubectl, args: &ReportArgs) -> Result<Exit> {
    let query = Query {
        nodes: &args.range.nodes,
        pod: None,
        since: args.range.since,
        asked: Instant::now(),
    };
    let mut tally = Tally::new(SLOWEST).grouped(args.by);
    let warnings = query.collect(cli, kubectl, |records| {
        records.iter().for_each(|record| tally.add(record));
        tally.end_recording();
    })?;
    let report = Report::of(tally, "the cluster's daemons", warnings);
    if let Some(page) = &args.html {
        fs::write(page, html::report(&report))
            .with_context(|| format!("cannot write {}", page.display()))?;
    }
    output::result(
        cli.output,
        &report,
        fmt::from_fn(|f| text::report(f, &report)),
    )
    .map(|()| Exit::Clear)
}

/// The daemons record all the time, so this only marks a stretch of their histories and fetches it.
pub fn record(cli: &Cli, kubectl: &Kubectl, args: &RecordArgs) -> Result<Exit> {
    let mut draft = draft_beside(&args.file)?;
    Fleet::find(kubectl, cli).nodes()?;
    let query = Query {
        nodes: &args.nodes,
        pod: None,
        since: Some(Duration::ZERO),
        asked: Instant::now(),
    };
    let load = run_load(args);
    await_teardowns(kubectl, args.drain);

    let (mut lines, mut teardowns) = (Vec::new(), 0_usize);
    let warnings = query.collect(cli, kubectl, |records| {
        for record in records {
            teardowns += usize::from(matches!(record.body, Body::Teardown(_)));
            lines.extend(format!("{}\n", json!(record)).into_bytes());
        }
    })?;
    warnings
        .iter()
        .for_each(|warning| output::complain(warning));
    let save = || -> io::Result<()> {
        if args.file.extension() == Some("gz".as_ref()) {
            let mut packed = GzEncoder::new(&mut draft, Default::default());
            packed
                .write_all(&lines)
                .and_then(|()| packed.try_finish())?;
        } else {
            draft.write_all(&lines)?;
        }
        if args.file.exists() {
            fs::rename(&args.file, args.file.with_added_extension("old"))?;
        }
        draft
            .persist(&args.file)
            .map(drop)
            .map_err(|failure| failure.error)
    };
    let file = args.file.display().to_string();
    save().with_context(|| format!("cannot write {file}"))?;
    let result =
        json!({"schema": SCHEMA, "file": file, "teardowns": teardowns, "warnings": warnings});
    output::result(
        cli.output,
        &result,
        format_args!("Recorded {} in {file}.\n", count(teardowns, "teardown")),
    )?;
    load.map(|()| Exit::Clear)
}

/// A private file that will take the place of `path`. It is made first, so that no run is for nothing.
pub fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    ensure!(
        !path.exists() || path.is_file(),
        "{} is not a regular file",
        path.display()
    );
    let draft = std::path::absolute(path)
        .and_then(|path| NamedTempFile::new_in(path.parent().unwrap_or(&path)));
    draft.with_context(|| format!("cannot create {}", path.display()))
}

fn run_load(args: &RecordArgs) -> Result<()> {
    let Some((program, arguments)) = args.command.split_first() else {
        thread::sleep(args.duration.unwrap_or_default());
        return Ok(());
    };
    let status = Command::new(program)
        .args(arguments)
        .stdout(io::stderr())
        .status();
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        status.success(),
        "{} failed ({status}); the recording is kept",
        program.display()
    );
    Ok(())
}

fn await_teardowns(kubectl: &Kubectl, patience: Duration) {
    let started = Instant::now();
    let is_any_terminating = || {
        kubectl
            .list::<Pod>(Scope::All, "pods", &[])
            .is_ok_and(|pods| pods.iter().any(Pod::is_deleted))
    };
    while started.elapsed() < patience && is_any_terminating() {
        thread::sleep(Duration::from_secs(1));
    }
    thread::sleep(HOUSEKEEPING.min(patience));
}
