//! What tracing costs a process that has nothing to do with pods.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;

use super::figures::{Samples, Sheet, milliseconds};
use super::node::{Node, PODS};
use super::tracers::{Attached, Tracer};
use crate::paths;

const ROUNDS: usize = 11;
const OPENS_IN_A_BATCH: usize = 2000;

struct Work {
    title: String,
    batch: Box<dyn Fn() -> Result<()>>,
    batches: usize,
    limit: f64,
    untraced: Samples,
    /// For each of [`Tracer::ALL`].
    ratios: [Samples; 4],
}

impl Work {
    fn new(
        title: String,
        batches: usize,
        limit: f64,
        batch: impl Fn() -> Result<()> + 'static,
    ) -> Self {
        Self {
            title,
            batch: Box::new(batch),
            batches,
            limit,
            untraced: Samples::default(),
            ratios: Default::default(),
        }
    }

    /// The fastest batch, since a shared machine's other work only ever adds to a time.
    fn measure(&self) -> Result<f64> {
        let mut times = Samples::default();
        for _ in 0..self.batches {
            times.push(milliseconds(&self.batch)?);
        }
        Ok(times.quantile(0.0))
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
    let neighbour = node.path("files/unrelated");
    File::create(&neighbour)?;
    let mut works = [
        open_and_close(paths::workspace().join("Cargo.toml"), "another"),
        open_and_close(neighbour, "kubelet's"),
        walk_a_tree()?,
    ];
    let measure = |works: &[Work]| works.iter().map(Work::measure).collect::<Result<Vec<_>>>();

    let mut memory: [Samples; 4] = Default::default();
    let mut attach_mode = String::new();
    let mut before = measure(&works)?;
    for _ in 0..ROUNDS {
        for (index, tracer) in Tracer::ALL.into_iter().enumerate() {
            let attached = tracer.attach(&node)?;
            let traced = measure(&works)?;
            if let Some(process) = attached.process() {
                memory[index].push(process.memory("VmRSS")?);
            }
            if let Attached::Podhold(watch) = &attached {
                attach_mode.clone_from(&watch.attach_mode);
            }
            drop(attached);
            let after = measure(&works)?;
            for (at, work) in works.iter_mut().enumerate() {
                work.untraced.push(after[at]);
                work.ratios[index].push(traced[at] * 2.0 / (before[at] + after[at]));
            }
            before = after;
        }
    }

    for work in &works {
        sheet.heading(format!("{} ({attach_mode}, {ROUNDS} rounds)", work.title));
        sheet.figure("untraced", work.untraced.show(2, " ms"));
        for (tracer, ratios) in Tracer::ALL.iter().zip(&work.ratios) {
            sheet.figure(tracer.name(), ratios.show(3, "x"));
        }
        let [_, own, bpftrace, opensnoop] = work.ratios.each_ref().map(Samples::median);
        sheet.target(&format!("at most {:.2}x", work.limit), own <= work.limit);
        sheet.target("below both peers", own < bpftrace.min(opensnoop));
    }
    sheet.heading("Resident memory of each tracer");
    for (tracer, memory) in Tracer::ALL.iter().zip(&memory).skip(1) {
        sheet.figure(tracer.name(), memory.show(0, " MB"));
    }
    Ok(())
}

fn open_and_close(file: PathBuf, whose: &str) -> Work {
    let title = format!(
        "{OPENS_IN_A_BATCH} times open and close of an unrelated file on {whose} file system"
    );
    Work::new(title, 60, 1.20, move || {
        for _ in 0..OPENS_IN_A_BATCH {
            let descriptor = File::open(&file)?.into_raw_fd();
            // SAFETY: it is open, and nothing else owns it. A drop would make a third call
            // in a debug build, to check that.
            unsafe { libc::close(descriptor) };
        }
        Ok(())
    })
}

/// The sources of the workspace's dependencies, from the page cache.
fn walk_a_tree() -> Result<Work> {
    let tree = paths::cargo_home()?.join("registry/src");
    let files = read_all(&tree).with_context(|| tree.display().to_string())?;
    let title = format!("Walking and reading a source tree of {files} files");
    Ok(Work::new(title, 5, 1.05, move || read_all(&tree).map(drop)))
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
