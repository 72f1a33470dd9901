//! What tracing costs a process that has nothing to do with pods.
//!
//! On a shared machine, other work can double a time for seconds on end, but never
//! shortens one. So each work is cut into short pieces, and each piece's best time counts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;

use super::calls::{self, CHEAP_CALLS, OPENS, Piece};
use super::figures::{Samples, Sheet, milliseconds};
use super::node::{Node, PODS};
use super::tracers::{Attached, Tracer};
use crate::paths;

/// Each gives one ratio for each tracer. The median of five moves by 0.02 from run to run.
const SETS: usize = 15;
const TURNS_IN_A_SET: usize = 4;

struct Work {
    title: String,
    pieces: Vec<Piece>,
    passes_in_a_turn: usize,
    /// Whether it makes calls that podhold traces.
    opens_files: bool,
    /// Each piece's best time in this set, under each of [`Tracer::ALL`].
    best: [Vec<f64>; Tracer::ALL.len()],
    untraced: Samples,
    ratios: [Samples; Tracer::ALL.len()],
    /// Within each set, since the machine's speed drifts from one to the next.
    over_the_floor: Samples,
}

impl Work {
    fn new(title: String, pieces: Vec<Piece>, passes_in_a_turn: usize, opens_files: bool) -> Self {
        Self {
            title,
            pieces,
            passes_in_a_turn,
            opens_files,
            best: Default::default(),
            untraced: Samples::default(),
            ratios: Default::default(),
            over_the_floor: Samples::default(),
        }
    }

    fn take_turn(&mut self, tracer: Tracer) -> Result<()> {
        let best = &mut self.best[tracer as usize];
        best.resize(self.pieces.len(), f64::INFINITY);
        for _ in 0..self.passes_in_a_turn {
            for (piece, best) in self.pieces.iter().zip(&mut *best) {
                *best = best.min(milliseconds(piece)?);
            }
        }
        Ok(())
    }

    fn end_set(&mut self) {
        let times = std::mem::take(&mut self.best).map(|best| best.iter().sum::<f64>());
        let untraced = times[Tracer::None as usize];
        self.untraced.push(untraced);
        for (ratios, time) in self.ratios.iter_mut().zip(times) {
            ratios.push(time / untraced);
        }
        let [_, empty, _, own, ..] = times;
        self.over_the_floor.push(own / empty);
    }

    fn show(&self, attach_mode: &str, sheet: &mut Sheet) {
        sheet.heading(format!("{} ({attach_mode}, {SETS} sets)", self.title));
        sheet.figure("untraced", self.untraced.show(2, " ms"));
        for (tracer, ratios) in Tracer::ALL.iter().zip(&self.ratios).skip(1) {
            sheet.figure(tracer.name(), ratios.show(3, "x"));
        }
        let [_, _, rest, own, bpftrace, _] = self.ratios.each_ref().map(Samples::median);
        sheet.target("at rest, at most 1.01x", rest <= 1.01);
        if self.opens_files {
            sheet.figure(
                "tracing over empty probes",
                self.over_the_floor.show(3, "x"),
            );
            sheet.target(
                "tracing, at most 1.07x the empty probes",
                self.over_the_floor.median() <= 1.07,
            );
            sheet.target("tracing, below bpftrace", own < bpftrace);
        }
    }
}

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    // The peers need it. It may be there already.
    let _ = rustix::mount::mount(
        "tracefs",
        "/sys/kernel/tracing",
        "tracefs",
        MountFlags::empty(),
        None,
    );
    let mut node = Node::new(podhold)?;
    (0..PODS).try_for_each(|_| node.add_pod().map(drop))?;
    let _plugins = node.watch_plugins()?;
    let neighbour = node.path("files/unrelated");
    File::create(&neighbour)?;
    let mut works = [
        cheapest_call(),
        open_and_close(paths::workspace().join("Cargo.toml"), "another"),
        open_and_close(neighbour, "kubelet's"),
        walk_a_tree()?,
    ];

    let mut memory: [Samples; Tracer::ALL.len()] = Default::default();
    let mut attach_mode = String::new();
    for _ in 0..SETS {
        for tracer in Tracer::ALL.repeat(TURNS_IN_A_SET) {
            let attached = tracer.attach(&node)?;
            works.iter_mut().try_for_each(|it| it.take_turn(tracer))?;
            if let Some(process) = attached.process() {
                memory[tracer as usize].push(process.memory("VmRSS")?);
            }
            if let Attached::Podhold(watch) = &attached {
                attach_mode.clone_from(&watch.attach_mode);
            }
        }
        works.iter_mut().for_each(Work::end_set);
    }

    works.iter().for_each(|it| it.show(&attach_mode, sheet));
    sheet.heading("Resident memory of each tracer");
    for tracer in [
        Tracer::AtRest,
        Tracer::Podhold,
        Tracer::Bpftrace,
        Tracer::Opensnoop,
    ] {
        sheet.figure(tracer.name(), memory[tracer as usize].show(0, " MB"));
    }
    Ok(())
}

fn cheapest_call() -> Work {
    let title = format!("{CHEAP_CALLS} times getppid");
    Work::new(title, vec![calls::cheapest()], 100, false)
}

fn open_and_close(file: PathBuf, whose: &str) -> Work {
    let title = format!("{OPENS} times open and close of an unrelated file on {whose} file system");
    Work::new(title, vec![calls::open_and_close(file)], 100, true)
}

/// The sources of the workspace's dependencies, from the page cache. Each crate is a piece.
fn walk_a_tree() -> Result<Work> {
    let tree = paths::cargo_home()?.join("registry/src");
    let files = read_all(&tree).with_context(|| tree.display().to_string())?;
    let mut pieces: Vec<Piece> = Vec::new();
    for registry in fs::read_dir(&tree)? {
        for sources in fs::read_dir(registry?.path())? {
            let sources = sources?.path();
            pieces.push(Box::new(move || read_all(&sources).map(drop)));
        }
    }
    let title = format!("Walking and reading a source tree of {files} files");
    Ok(Work::new(title, pieces, 2, true))
}

fn read_all(directory: &Path) -> Result<usize> {
    let mut files = 0;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files += read_all(&entry.path())?;
        } else {
            fs::read(entry.path())?;
            files += 1;
        }
    }
    Ok(files)
}
