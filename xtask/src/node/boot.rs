//! Starts QEMU and the control plane side by side, and joins the one to the other.

use std::fs;
use std::os::unix::fs::symlink;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::config::{
    self, ADDRESS, API_ADDRESS, API_SERVICE_ADDRESS, NAME, NEXT_CONTAINERD, POD_NETWORK, SHARE,
    SSH_PORT,
};
use super::control_plane::{self, API_SERVER, CONTROLLER_MANAGER};
use super::disk::Disk;
use super::enclosure::path;
use super::{Containerd, Node, pki, shared_dir};
use crate::command::Run;
use crate::{lab, wait};

pub const SSH_KEY: &str = "id";
/// On a busy machine the whole boot has taken seven minutes.
const PATIENCE: Duration = Duration::from_secs(900);
/// Each check starts a program, which takes CPU time from the node.
const PAUSE: Duration = Duration::from_secs(2);
const QEMU: &str = "qemu";

/// Emulation works everywhere, also inside another virtual machine. A second CPU, or one with
/// AVX, is slower to emulate.
const MACHINE: &str = "-nodefaults -no-reboot -display none -serial stdio -m 4G -smp 1
    -accel tcg,thread=single,tb-size=1024 -cpu Nehalem,+xsave,+xsaveopt,+fsgsbase,+rdtscp
    -device virtio-rng-pci -kernel vmlinuz -initrd initrd.img
    -drive file=disk.img,format=raw,if=virtio,snapshot=on
    -virtfs local,path=share,mount_tag=share,security_model=none,readonly=on";
const KERNEL_OPTIONS: &str = "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 \
    mitigations=off nokaslr nowatchdog audit=0 init_on_alloc=0 tsc=reliable clocksource=tsc \
    lsm=apparmor,bpf modprobe.blacklist=floppy systemd.ssh_auto=no \
    systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600";

pub fn boot(node: &Node, disk: &Disk, containerd: Containerd) -> Result<()> {
    let files = [config::at_boot(), pki::write()?].concat();
    config::write(&shared_dir().join("root"), &files)?;
    set_up_network(node)?;
    start_qemu(node, disk)?;

    let kubectl = |arguments: &[&str]| node.kubectl().args(arguments).read();
    control_plane::start_api_server(node)?;
    await_program(API_SERVER, || kubectl(&["get", "--raw", "/readyz"]))?;
    control_plane::start_controller_manager(node)?;

    await_program(QEMU, || node.run(&format!("test -d {SHARE}/root")))?;
    join(node, containerd)?;
    node.import_image(|archive| lab::image::write(&node.tools.busybox, archive))?;
    let readiness = || {
        let row = kubectl(&["get", "node", NAME, "--no-headers"])?;
        ensure!(row.split_whitespace().nth(1) == Some("Ready"), "{row}");
        Ok(())
    };
    patiently("kubelet", readiness).with_context(|| {
        let log = node.run("journalctl --unit kubelet --lines 20 --no-pager");
        format!("kubelet's log ends with:\n{}", log.unwrap_or_default())
    })?;
    await_program(CONTROLLER_MANAGER, || {
        kubectl(&[
            "get",
            "serviceaccount/default",
            "configmap/kube-root-ca.crt",
        ])
    })
}

/// The API server reaches kubelet at the node's address, on which QEMU listens out here. QEMU
/// hides only a loopback source, and the node would drop packets that come from its own address.
fn set_up_network(node: &Node) -> Result<()> {
    let script = format!(
        "ip link set lo up
         ip address add {ADDRESS}/32 dev lo
         ip route replace local {ADDRESS} dev lo table local src 127.0.0.1"
    );
    node.enclosure.command("sh").args(["-ec", &script]).run()
}

fn start_qemu(node: &Node, disk: &Disk) -> Result<()> {
    // A comma in the cache's path would break QEMU's options.
    for (file, name) in [
        (&disk.image, "disk.img"),
        (&disk.kernel, "vmlinuz"),
        (&disk.initramfs, "initrd.img"),
        (&disk.ssh_key, SSH_KEY),
    ] {
        symlink(file, path(name))?;
    }
    let network = format!(
        "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{SSH_PORT}-:22,\
         hostfwd=tcp:{ADDRESS}:10250-:10250,\
         guestfwd=tcp:{API_ADDRESS}:6443-cmd:busybox nc 127.0.0.1 6443"
    );
    let mut arguments = Vec::from_iter(MACHINE.split_whitespace());
    arguments.extend(["-append", KERNEL_OPTIONS, "-nic", &network]);
    node.enclosure.start(QEMU, "qemu-system-x86_64", &arguments)
}

/// The two NAT rules stand in for kube-proxy, so that pods reach the API server by its Service.
fn join(node: &Node, containerd: Containerd) -> Result<()> {
    if containerd == Containerd::V2 {
        node.run(&format!("ln -f {NEXT_CONTAINERD}/usr/bin/* /usr/bin/"))?;
    }
    node.run(&format!(
        "cp -r {SHARE}/root/. /
         systemctl start containerd kubelet
         iptables -t nat -A POSTROUTING -s {POD_NETWORK} -o eth0 -j MASQUERADE
         iptables -t nat -A PREROUTING -d {API_SERVICE_ADDRESS} -p tcp --dport 443 \
             -j DNAT --to {API_ADDRESS}:6443"
    ))
    .map(drop)
}

fn patiently<T>(what: &str, check: impl Fn() -> Result<T>) -> Result<()> {
    wait::until(what, PATIENCE, || {
        check().inspect_err(|_| thread::sleep(PAUSE))
    })
    .map(drop)
}

/// Waits for `check` to pass. A failure quotes the program's log, which goes away with the node.
fn await_program<T>(name: &str, check: impl Fn() -> Result<T>) -> Result<()> {
    patiently(name, check).with_context(|| {
        let log = fs::read(path(&format!("{name}.log"))).unwrap_or_default();
        let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..]);
        format!("the node did not start; the log of {name} ends with:\n{tail}")
    })
}
