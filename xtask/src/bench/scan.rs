//! A cold `why` for a whole node, beside what finds the holders of one volume.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::figures::{Samples, Sheet, milliseconds};
use super::node::{Node, PODS, PROCESSES, Pod};

const ROUNDS: usize = 7;

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    let (node, pods) = drained_node(podhold, 1)?;
    let [mut why, mut fuser, mut lsof, mut speedups]: [Samples; 4] = Default::default();
    for _ in 0..ROUNDS {
        let own = time_why(&node, pods.len())?;
        let theirs = time_peer(Command::new("fuser").arg("-m").arg(pods[0].volume()))?;
        lsof.push(time_peer(Command::new("lsof").arg(pods[0].volume()))?);
        why.push(own);
        fuser.push(theirs);
        speedups.push(theirs / own);
    }
    drop(node);
    sheet.heading(format!(
        "{PODS} pods, all stuck; {PROCESSES} processes with 100 descriptors each ({ROUNDS} rounds)"
    ));
    sheet.figure("podhold why, every pod", why.show(0, " ms"));
    sheet.figure("fuser -m, one volume", fuser.show(0, " ms"));
    sheet.figure("lsof, one volume", lsof.show(0, " ms"));
    sheet.figure("fuser over podhold", speedups.show(1, "x"));
    sheet.target("7x faster than fuser", speedups.median() >= 7.0);

    let (node, pods) = drained_node(podhold, 10)?;
    let mut large = Samples::default();
    for _ in 0..ROUNDS {
        large.push(time_why(&node, pods.len())?);
    }
    let growth = large.median() / why.median();
    sheet.heading("Ten times as many of each");
    sheet.figure("podhold why, every pod", large.show(0, " ms"));
    sheet.figure("growth", format!("{growth:.1}x"));
    sheet.target("linear", growth <= 10.5);
    Ok(())
}

fn drained_node(podhold: &Path, scale: usize) -> Result<(Node, Vec<Pod>)> {
    let (node, pods) = Node::full(podhold, scale)?;
    pods.iter().try_for_each(Pod::stop)?;
    Ok((node, pods))
}

/// Fails unless the verdict names a holder for each of `held` pods.
pub fn time_why(node: &Node, held: usize) -> Result<f64> {
    let mut why = node.podhold();
    why.args(["why", "-o", "json"]).stderr(Stdio::inherit());
    let mut answer = Vec::new();
    let took = milliseconds(|| {
        answer = why.output()?.stdout;
        Ok(())
    })?;
    let answer: Value = serde_json::from_slice(&answer)?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let pods = items(&answer["pods"]).into_iter();
    let findings = pods.flat_map(|pod| items(&pod["findings"]));
    let named = findings
        .filter(|finding| finding["cause"] == "held")
        .count();
    ensure!(named == held, "podhold named {named} of {held} holders");
    Ok(took)
}

fn time_peer(command: &mut Command) -> Result<f64> {
    milliseconds(|| {
        let output = command.output()?;
        ensure!(!output.stdout.is_empty(), "{command:?} found no holder");
        Ok(())
    })
}
