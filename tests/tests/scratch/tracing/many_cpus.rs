//! The probes' memory does not grow with the CPUs that a machine could have. The guests could have 255.

use std::fs;
use std::path::Path;

use podhold_tests::Running;
use rustix::io::Errno;

use super::{Trace, unlink};
use crate::stage::{Node, make_file, mounts};

/// `BPF_MAP_TYPE_PERCPU_HASH`, `_PERCPU_ARRAY` and `_LRU_PERCPU_HASH`.
const PER_CPU_TYPES: [u64; 3] = [5, 6, 10];

fn number(info: &str, field: &str) -> Option<u64> {
    let value = info.lines().find_map(|line| line.strip_prefix(field))?;
    value.trim().parse().ok()
}

#[test]
fn no_map_has_much_for_each_possible_cpu() {
    let node = Node::new();
    let mut command = node.podhold.command(&["watch", "-o", "json"]);
    let mut watch = Running::start(&mut command);
    watch.provoke_output("\"start\"", || {});
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", watch.pid())).unwrap();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let maps = infos.filter_map(|info| {
        let bytes = number(&info, "value_size:")? * number(&info, "max_entries:")?;
        Some((number(&info, "map_type:")?, bytes))
    });
    let maps: Vec<_> = maps.collect();
    assert!(!maps.is_empty());
    let per_cpu = maps.iter().filter(|(kind, _)| PER_CPU_TYPES.contains(kind));
    assert!(
        per_cpu.map(|(_, bytes)| bytes).sum::<u64>() < 1024,
        "{maps:?}"
    );
}

/// As one has that came online after podhold's start. Each call must give its slot back.
#[test]
fn a_cpu_without_scratch_of_its_own_is_traced() {
    let mut trace = Trace::prepare();
    let none = make_file(trace.node.scratch.join("online"), "");
    mounts::bind(&none, Path::new("/sys/devices/system/cpu/online"));
    trace.start();
    for index in 0..100 {
        let path = trace.volume.join(format!("absent-{index}"));
        trace.expect(unlink(&path), "unlink", &path, Some(Errno::NOENT));
    }
    trace.verify();
}
