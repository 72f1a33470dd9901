//! fentry beside the tracepoints, in instructions, since this machine's kernel may refuse fentry.
//!
//! Times under emulation mean nothing, but QEMU can make a guest's clock count instructions.

use std::env;
use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::calls::{self, CHEAP_CALLS, OPENS, Piece};
use super::figures::{Sheet, milliseconds};
use super::node::{Node, PODS};
use super::process::Watch;
use crate::guest;

/// A timer's interrupt only ever adds to a count.
const PASSES: usize = 10;

pub fn run(podhold: &Path) -> Result<()> {
    guest::count_instructions(
        &[("podhold", podhold), ("xtask", &env::current_exe()?)],
        "xtask count-instructions /opt/podhold",
    )
}

/// The part that runs in the guest.
pub fn count(podhold: &Path) -> Result<()> {
    let mut node = Node::new(podhold)?;
    (0..PODS).try_for_each(|_| node.add_pod().map(drop))?;
    let _plugins = node.watch_plugins()?;
    let neighbour = node.path("files/unrelated");
    File::create(&neighbour)?;
    let works = [
        ("getppid", calls::cheapest(), CHEAP_CALLS),
        (
            "open and close",
            calls::open_and_close(podhold.into()),
            OPENS,
        ),
        (
            "on kubelet's file system",
            calls::open_and_close(neighbour),
            OPENS,
        ),
    ];
    let mut sheet = Sheet::default();
    let mut untraced = Vec::new();
    for mode in [None, Some("tracepoint"), Some("fentry")] {
        sheet.heading(format!("Instructions, {}", mode.unwrap_or("untraced")));
        let mut _watch = None;
        if let Some(mode) = mode {
            let mut command = node.podhold();
            command.args(["--attach", mode]);
            let start = milliseconds(|| Watch::start(command).map(|it| _watch = Some(it)))?;
            sheet.figure("start of watch", format!("{start:.0} ms by that clock"));
        }
        for (index, (name, piece, calls)) in works.iter().enumerate() {
            let each = fewest_instructions(piece)? / *calls as f64;
            untraced.extend(mode.is_none().then_some(each));
            sheet.figure(name, format!("{each:.0} ({:.2}x)", each / untraced[index]));
        }
    }
    Ok(())
}

fn fewest_instructions(piece: &Piece) -> Result<f64> {
    let mut passes = (0..PASSES).map(|_| milliseconds(piece));
    passes.try_fold(f64::INFINITY, |best, time| Ok(best.min(time? * 1e6)))
}
