//! Makes fresh namespaces look like a machine of their own.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Lab;
use super::cgroups::{Hierarchy, MOUNT_ROOT, Version};
use super::layout::{NODE_ADDRESS, NODE_NAME, STATE};

/// Directories whose contents are the lab's own, and on disk.
const PRIVATE_DIRS: [&str; 2] = ["/var/lib", "/var/log"];
/// kubelet sets these, and no namespace separates them from the machine's.
const GLOBAL_SYSCTLS: [&str; 6] = [
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];

pub fn prepare(lab: &Lab) -> Result<()> {
    lab.run(&["mount", "-t", "proc", "proc", "/proc"])?;
    mount_private_dirs(lab)?;
    mount_sys(lab)?;
    shield_machine(lab)?;
    set_up_network(lab)?;
    // As on a real node. The peer groups are new ones, which the machine is no part of.
    lab.run(&["mount", "--make-rshared", "/"])?;
    Ok(())
}

/// Whether a mount at this path inside a lab was made there, rather than copied from the machine.
pub fn is_private(mount_point: &Path) -> bool {
    PRIVATE_DIRS
        .iter()
        .chain(&["/run"])
        .any(|dir| mount_point.starts_with(dir))
}

fn bind(lab: &Lab, source: &Path, target: &str) -> Result<()> {
    lab.run(&["mount", "--bind", &source.to_string_lossy(), target])
        .map(drop)
}

fn mount_private_dirs(lab: &Lab) -> Result<()> {
    lab.run(&["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"])?;
    lab.run(&["mkdir", STATE])?;
    bind(lab, &lab.state, STATE)?;
    for dir in PRIVATE_DIRS {
        let contents = lab.state.join(dir.trim_start_matches('/'));
        fs::create_dir_all(&contents)?;
        bind(lab, &contents, dir)?;
    }
    Ok(())
}

/// Replaces `/sys` with one that shows the lab's network devices and cgroups.
fn mount_sys(lab: &Lab) -> Result<()> {
    lab.run(&["umount", "--lazy", "/sys"])?;
    lab.run(&["mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys"])?;
    let hierarchies = Hierarchy::all()?;
    if !hierarchies.iter().any(Hierarchy::is_the_only_one) {
        lab.run(&[
            "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", MOUNT_ROOT,
        ])?;
    }
    for hierarchy in hierarchies {
        let (kind, options) = match hierarchy.version {
            Version::Two => ("cgroup2", "rw".to_owned()),
            Version::One { controllers } if controllers.starts_with("name=") => {
                ("cgroup", format!("none,{controllers}"))
            }
            Version::One { controllers } => ("cgroup", controllers),
        };
        let dir = hierarchy.mount_point.to_string_lossy();
        lab.run(&[
            "mount",
            "-t",
            kind,
            "-o",
            &format!("{options},X-mount.mkdir"),
            kind,
            &dir,
        ])?;
    }
    Ok(())
}

/// Gives kubelet stand-ins for what it would change or read on the machine itself.
fn shield_machine(lab: &Lab) -> Result<()> {
    let stand_ins = lab.state.join("sysctl");
    fs::create_dir(&stand_ins)?;
    for name in GLOBAL_SYSCTLS {
        let (real, stand_in) = (
            format!("/proc/sys/{name}"),
            stand_ins.join(name.replace('/', ".")),
        );
        fs::write(&stand_in, fs::read(&real)?)?;
        bind(lab, &stand_in, &real)?;
    }
    bind(lab, Path::new("/dev/null"), "/dev/kmsg")
}

/// One address and no route, so nothing in the lab can reach anything outside it.
fn set_up_network(lab: &Lab) -> Result<()> {
    let hosts = lab.state.join("hosts");
    fs::write(&hosts, format!("127.0.0.1 localhost {NODE_NAME}\n"))?;
    bind(lab, &hosts, "/etc/hosts")?;
    lab.run(&["hostname", NODE_NAME])?;
    lab.run(&["ip", "link", "set", "lo", "up"])?;
    lab.run(&["ip", "link", "add", "node0", "up", "type", "bridge"])?;
    lab.run(&[
        "ip",
        "address",
        "add",
        &format!("{NODE_ADDRESS}/24"),
        "dev",
        "node0",
    ])?;
    Ok(())
}
