//! `logs`: the verdict that saved or pasted logs support, without the node.

use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use tracer_core::model::{Gap, Name, Report, SelectError, Verdict, text};
use tracer_diagnosis::views;
use tracer_logs::LogParser;
use tracer_report::recording::{self, STANDARD_INPUT};

use crate::cli::LogsArgs;
use crate::exit::Exit;
use crate::output::{Output, Verdicts};

/// As much of a file's start is searched for its first time.
const HEAD: u64 = 64 << 10;
const JOURNAL_FILE: &[u8] = b"LPKSHHRH";
const EVENT_LOG_FILE: &[u8] = b"ElfFile\0";

pub fn run(args: &LogsArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let now = Timestamp::now();
    let mut parser = LogParser::offline(now);
    let mut files: Vec<&Path> = args.files.iter().map(AsRef::as_ref).collect();
    if files.len() > 1 {
        // The parser forgets old successes, so a rotated file has to come before its successor.
        files.sort_by_cached_key(|path| first_time(path, &parser));
        files.dedup();
    }
    let mut gaps = Vec::new();
    for path in &files {
        gaps.extend(read(path, &mut parser)?);
    }
    ensure!(
        parser.is_recognised(),
        "no line of {} is from kubelet or a container runtime, so there is no verdict. \
         `journalctl -u kubelet -u containerd` prints their logs",
        if let [only] = files[..] {
            origin(only).to_string()
        } else {
            text::count(files.len(), "file")
        }
    );

    let mut digest = parser.digest();
    digest.gaps.extend(gaps);
    let mut report = match views::by_logs(&digest, args.pod.as_deref()) {
        Err(SelectError::Unknown(pod)) => bail!(
            "no line names a pod \"{pod}\" together with its UID; give the UID, or leave out --pod"
        ),
        report => report?,
    };
    let end = digest
        .coverage
        .values()
        .filter_map(|coverage| coverage.last)
        .max();
    if let Some(end) = end {
        let doubt = if parser.are_times_assumed() {
            " No line gives kubelet's year and time zone, so UTC is assumed."
        } else {
            ""
        };
        report.notes.push(format!(
            "The logs end at {end:.0}, and this verdict is as of then.{doubt}"
        ));
    }
    if parser.refused_lines() > 0 {
        let lines = text::count(parser.refused_lines(), "line");
        report.notes.push(format!(
            "Left out as text that a pod may have written, inside another message: {lines}."
        ));
    }
    out.result(&report, Findings(&report, end.unwrap_or(now)))?;
    Ok(if report.is_blocked() {
        Exit::Blocked
    } else {
        Exit::Clear
    })
}

fn origin(path: &Path) -> Name {
    if path == Path::new(STANDARD_INPUT) {
        Name::new("standard input")
    } else {
        Name::new(path.as_os_str().as_encoded_bytes())
    }
}

fn open(path: &Path) -> anyhow::Result<Box<dyn BufRead + Send>> {
    let origin = origin(path);
    let decoded = if path == Path::new(STANDARD_INPUT) {
        recording::decode(&origin, io::stdin())
    } else {
        ensure!(
            !path.is_dir(),
            "{origin} is a directory; give the files in it"
        );
        recording::decode(
            &origin,
            File::open(path).with_context(|| format!("cannot read {origin}"))?,
        )
    };
    decoded.or_else(|error| match error {
        recording::Error::Foreign { what, advice, .. } => bail!("{origin} is {what}: {advice}"),
        error => Err(error.into()),
    })
}

/// A pipe can be read only once, and comes last.
fn first_time(path: &Path, parser: &LogParser) -> Timestamp {
    let mut head = Vec::new();
    if path != Path::new(STANDARD_INPUT) && path.is_file() {
        // Whatever fails here fails again when the file is read.
        let _ = open(path).map(|text| text.take(HEAD).read_to_end(&mut head));
    }
    parser.first_time(&head).unwrap_or(Timestamp::MAX)
}

/// Gives a gap if the file ends too early.
fn read(path: &Path, parser: &mut LogParser) -> anyhow::Result<Option<Gap>> {
    let (origin, mut text, mut is_start) = (origin(path), open(path)?, true);
    let mut chunk = Vec::new();
    let gap = loop {
        chunk.clear();
        let read = text.by_ref().take(HEAD).read_to_end(&mut chunk);
        if std::mem::take(&mut is_start) {
            ensure!(
                !chunk.starts_with(JOURNAL_FILE),
                "{origin} is a binary journal; pipe `journalctl --file FILE` into `podhold logs -`"
            );
            ensure!(
                !chunk.starts_with(EVENT_LOG_FILE),
                "{origin} is a binary event log; save the messages that `Get-WinEvent -Path FILE` prints"
            );
            ensure!(
                chunk.get(257..262) != Some(b"ustar"),
                "{origin} is a tar archive; unpack it first"
            );
        }
        parser.feed(&chunk);
        match read {
            Ok(0) => break None,
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                break Some(Gap::Unread {
                    what: "the end of a compressed log",
                    reason: format!("{origin} is cut off"),
                });
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read {origin}")),
        }
    };
    parser.end_input();
    Ok(gap)
}

/// `why`'s text, except that logs cannot say what the node has.
struct Findings<'a>(&'a Report<Verdict>, Timestamp);

impl Display for Findings<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, now) = *self;
        if !report.pods.is_empty() || !report.node_findings.is_empty() {
            return Verdicts(report, now).fmt(f);
        }
        let pods = text::count(report.pods_on_node, "pod");
        writeln!(
            f,
            "These logs show no teardown that is failing or unfinished. They name {pods}.\n"
        )?;
        report
            .gaps
            .iter()
            .try_for_each(|gap| writeln!(f, "{}", gap.sentence()))?;
        report
            .notes
            .iter()
            .try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}
