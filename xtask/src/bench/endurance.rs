//! Bounded soaks: a flood of opens, ten thousand teardowns, and a huge mount table.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::figures::Sheet;
use super::node::{self, Node, PODS, Pod};
use super::process::{Background, Watch};
use super::scan::time_why;

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    flood(podhold, sheet)?;
    teardowns(podhold, sheet)?;
    mounts(podhold, sheet)
}

fn lost(record: &Value) -> u64 {
    let is_loss = record["type"] == "loss";
    record["count"].as_u64().filter(|_| is_loss).unwrap_or(0)
}

fn flood(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    const FAILURES: usize = 40;
    let mut node = Node::new(podhold)?;
    let target = node.add_pod()?.volume().join("opened");
    fs::write(&target, "")?;
    let mut stuck = Vec::new();
    for _ in 0..FAILURES {
        let pod = node.add_pod()?;
        stuck.push((node::hold(&[pod.volume().join("held")])?, pod));
    }
    let watch = Watch::start(node.podhold())?;
    let (is_over, mut dropped) = (AtomicBool::new(false), 0);
    let open_until_over = || {
        let opens = std::iter::repeat_with(|| File::open(&target));
        opens
            .take_while(|_| !is_over.load(Ordering::Relaxed))
            .count()
    };
    let mut fail_each = || {
        for (holder, pod) in &stuck {
            thread::sleep(Duration::from_millis(250));
            ensure!(
                pod.stop().is_ok() && pod.is_busy(),
                "a held volume was unmounted"
            );
            watch.until(|record| {
                dropped += lost(record);
                record["basis"] == "observed" && record["holders"][0]["pid"] == holder.0.id()
            })?;
        }
        Ok(())
    };
    let opens: usize = thread::scope(|scope| {
        let flooders = [(); 2].map(|()| scope.spawn(open_until_over));
        let outcome = fail_each();
        is_over.store(true, Ordering::Relaxed);
        outcome.map(|()| flooders.into_iter().flat_map(|one| one.join()).sum())
    })?;
    let peak = watch.process.memory("VmHWM")?;
    dropped += watch.finish()?.iter().map(lost).sum::<u64>();
    sheet.heading("Two threads open a pod's file without pause");
    sheet.figure("opens", opens);
    sheet.figure("events dropped and counted", dropped);
    sheet.figure("failed umounts, each found", FAILURES);
    sheet.figure("peak memory", format!("{peak:.1} MB"));
    sheet.target("under 64 MB", peak < 64.0);
    Ok(())
}

struct Usage {
    resident: f64,
    descriptors: usize,
    maps: f64,
}

impl Usage {
    /// Once the scan that the last teardown asked for is over.
    fn of(process: &Background) -> Result<Self> {
        thread::sleep(Duration::from_millis(1500));
        let counts = (0..20).map(|_| process.descriptor_count());
        Ok(Self {
            descriptors: counts.flatten().min().unwrap_or_default(),
            resident: process.memory("VmRSS")?,
            maps: process.map_memory()?,
        })
    }
}

fn teardowns(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    const WAVES: usize = 91;
    const WARM_AFTER: usize = 20;
    let mut node = Node::new(podhold)?;
    let watch = Watch::start(node.podhold())?;
    let mut usages = Vec::new();
    for wave in 1..=WAVES {
        let pods: Vec<Pod> = (0..PODS).map(|_| node.add_pod()).collect::<Result<_>>()?;
        for step in [Pod::stop, Pod::remove_volumes, Pod::remove] {
            pods.iter().try_for_each(step)?;
            thread::sleep(Duration::from_millis(100));
        }
        if [WARM_AFTER, WAVES].contains(&wave) {
            usages.push((wave * PODS, Usage::of(&watch.process)?));
        }
    }
    let records = watch.finish()?;
    let of_type = |kind| records.iter().filter(move |record| record["type"] == kind);
    let mut reports: HashMap<&Value, usize> = HashMap::new();
    for teardown in of_type("teardown") {
        *reports.entry(&teardown["pod_uid"]).or_default() += 1;
    }
    let once = reports.values().filter(|count| **count == 1).count();
    sheet.heading(format!("{} teardowns, {PODS} at a time", WAVES * PODS));
    for (done, usage) in &usages {
        let Usage {
            resident,
            descriptors,
            maps,
        } = usage;
        let figures = format!("{resident:.1} MB, {descriptors} descriptors, maps {maps:.1} MB");
        sheet.figure(&format!("after {done}"), figures);
    }
    sheet.figure("reported exactly once", once);
    sheet.figure("findings", of_type("finding").count());
    sheet.figure("events lost", records.iter().map(lost).sum::<u64>());
    sheet.target("each reported once", once == WAVES * PODS);
    let (warm, end) = (&usages[0].1, &usages[1].1);
    let is_flat = end.resident <= warm.resident * 1.1
        && end.descriptors <= warm.descriptors
        && end.maps <= warm.maps * 1.01;
    sheet.target("flat", is_flat);
    Ok(())
}

fn mounts(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    const MOUNTS: usize = 32_000;
    let mut node = Node::new(podhold)?;
    let (pod, source) = (node.add_pod()?, node.path("files"));
    let _holder = node::hold(&[pod.volume().join("held")])?;
    pod.stop()?;
    // Half are the pod's own, as after a mount explosion.
    for number in 0..MOUNTS {
        let parent = [pod.volume(), node.path("elsewhere")];
        let point = parent[number % 2].join(number.to_string());
        fs::create_dir_all(&point)?;
        rustix::mount::mount_bind(&source, &point)?;
    }
    let took = time_why(&node, 1)?;
    sheet.heading(format!(
        "A table of {MOUNTS} mounts, half of them under one pod"
    ));
    sheet.figure("podhold why", format!("{took:.0} ms"));
    sheet.target("under 5 s", took < 5000.0);
    Ok(())
}
