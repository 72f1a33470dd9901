//! Volumes that the kernel's NFS client, its NFS server or device-mapper keeps.

use serde_json::{Value, json};
use tracer_core::model::{Cause, CulpritKind, Gate, Risk};
use tracer_diagnosis::thresholds::REACTION_TIME;
use xtask::node::ADDRESS;

use crate::stage::expected::{at, blocks, named};
use crate::stage::{Pod, ask, node, on_node, spec};

/// Version 3 has no grace period after the server's start, and no delegations, so every close
/// waits for its writes.
const NFS_OPTIONS: [&str; 4] = ["hard", "vers=3", "nolock", "timeo=20"];

/// Creates a PersistentVolume for a directory of the node's NFS server, and returns its claim.
fn nfs_claim(path: &str) -> Value {
    let volume = json!({
        "accessModes": ["ReadWriteMany"],
        "nfs": {"server": ADDRESS, "path": path}, "mountOptions": NFS_OPTIONS,
    });
    node::create_bound_volume("nfs", volume);
    json!({"persistentVolumeClaim": {"claimName": "nfs"}})
}

#[test]
fn the_server_of_a_hard_nfs_mount_has_gone() {
    on_node(|| {
        let share = format!("{ADDRESS}:/srv/data");
        let _export = node::stage(
            &format!(
                "mkdir -p /srv/data
                 rm -f /srv/data/journal
                 systemctl start nfs-server
                 exportfs -o rw,no_root_squash {share}"
            ),
            &format!("exportfs -u {share}"),
        );
        // It writes when it is told to stop, which is after the server has gone.
        let writer = "exec 3> /data/journal; trap 'echo bye >&3; exit' TERM; sleep infinity & wait";
        let spec = spec("nfs-writer")
            .volume("data", nfs_claim("/srv/data"))
            .running(writer);
        let pod = Pod::start(spec.grace_seconds(5));
        node::await_success("test -e /srv/data/journal");

        let rule = "INPUT -p tcp --dport 2049 -j REJECT --reject-with tcp-reset";
        let outage = node::stage(
            &format!("iptables -A {rule}"),
            &format!("iptables -D {rule}"),
        );
        pod.delete();
        // Bit 8 of the mask is SIGKILL.
        node::await_success(&format!(
            "cat {}/*/cgroup.procs | xargs -I @ cat /proc/@/status | grep -Eq '^ShdPnd:.*[13579bdf]..$'",
            pod.cgroup()
        ));
        node::outlast(REACTION_TIME);

        let server = named(CulpritKind::FileServer, &share);
        let waiting = blocks(Cause::Unkillable, Gate::Containers, server);
        let stack = ask("nfs-server-gone", &pod, waiting).run_step();
        stack.exits(0).says("nfs");
        drop(outage);
        pod.await_gone();
    });
}

#[test]
fn the_node_exports_a_volume_over_nfs() {
    on_node(|| {
        let pod = Pod::start(spec("exported").memory_volume("cache"));
        let (volume, options) = (pod.empty_dir("cache"), NFS_OPTIONS.join(","));
        // The kernel takes hold of an export when a client first asks for it.
        let _export = node::stage(
            &format!(
                "systemctl start nfs-server
                 exportfs -o rw,fsid=7 {ADDRESS}:{volume}
                 mount --mkdir -t nfs -o {options} {ADDRESS}:{volume} /mnt/client
                 umount /mnt/client"
            ),
            &format!("exportfs -u {ADDRESS}:{volume}"),
        );
        pod.delete();
        pod.await_volume_errors();

        let held = blocks(Cause::Held, Gate::Volumes, at(CulpritKind::File, &volume));
        ask("nfs-export", &pod, held.step(Risk::Reversible)).step_frees(&pod);
    });
}

/// `losetup -d` would exit 0 here, and free nothing.
#[test]
fn device_mapper_sits_on_a_loop_device_in_a_volume() {
    on_node(|| {
        let pod = Pod::start(spec("mapped").memory_volume("cache"));
        let file = format!("{}/disk.img", pod.empty_dir("cache"));
        let _devices = node::stage(
            &format!(
                "truncate --size 1M {file}
                 dmsetup create vault --table \"0 2048 linear $(losetup --find --show {file}) 0\""
            ),
            "dmsetup remove vault; losetup --detach-all",
        );
        pod.delete();
        pod.await_volume_errors();

        let device = at(CulpritKind::Device, "/dev/mapper/vault");
        let held = blocks(Cause::Held, Gate::Volumes, device).step(Risk::Destroys);
        ask("device-mapper", &pod, held).step_frees(&pod);
    });
}
