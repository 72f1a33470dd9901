//! podhold never makes things worse, and is not fooled into blaming the wrong process or pod.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json, eventually, run};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::json;

use crate::stage::{Confinement, Node, PidNamespace, PodCgroup, make_dir, make_file, mounts};

const ROUNDS: usize = 1000;
const SCANS: usize = 20;

/// Sets the flag when it is dropped, also by a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Repeats `round` at least `rounds` times, while podhold traces, and scans without pause.
fn under_scans(node: &Node, rounds: usize, mut round: impl FnMut()) {
    let watch = node.podhold.watch();
    let (is_over, scans) = (AtomicBool::new(false), AtomicUsize::new(0));
    let commands = [&["holders"], &["why"]].map(|name| node.podhold.command(name));
    thread::scope(|scope| {
        let _ending = Ending(&is_over);
        for mut command in commands {
            let (is_over, scans) = (&is_over, &scans);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    let outcome = run(&mut command);
                    scans.fetch_add(1, Ordering::Relaxed);
                    assert!(matches!(outcome.code, Some(0 | 1)), "{outcome}");
                }
            });
        }
        let mut done = 0;
        while done < rounds || scans.load(Ordering::Relaxed) < SCANS {
            round();
            done += 1;
        }
    });
    watch.interrupt();
}

#[test]
fn no_umount_is_busy_because_of_it() {
    let node = Node::alone();
    let pod = node.pod("web-0");
    let volume = pod.disk_volume("cache");
    // A child of the test's would hold what the test has open, between its fork and its exec.
    let mut kubelet = Actor::start();
    under_scans(&node, ROUNDS, || {
        kubelet.mount_tmpfs(&volume);
        let directory = kubelet.open(&volume);
        kubelet.close(directory);
        assert_eq!(kubelet.unmount(&volume), Ok(()));
    });
}

#[test]
fn no_umount_is_busy_because_of_the_fallback() {
    let mut node = Node::alone();
    let volume = make_dir(node.pod("web-0").volume_path("secret", "token"));
    let mut kubelet = Actor::start();
    node.podhold.confinement = Confinement::WithoutBpf;
    let mut holders = node.podhold.command(&["holders"]);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ending = Ending(&is_over);
            (0..SCANS).for_each(|_| drop(run(&mut holders).exits(0)));
        });
        while !is_over.load(Ordering::Relaxed) {
            kubelet.mount_tmpfs(&volume);
            assert_eq!(kubelet.unmount(&volume), Ok(()));
        }
    });
}

#[test]
fn no_mount_or_namespace_outlives_its_last_process() {
    let node = Node::alone();
    let volume = make_dir(node.pod("web-0").volume_path("empty-dir", "cache"));
    under_scans(&node, 20, || {
        mounts::tmpfs(&volume);
        // The kernel tells a watcher when the last mount of a file system has gone.
        let flags = CreateFlags::NONBLOCK | CreateFlags::CLOEXEC;
        let watcher = inotify::init(flags).unwrap();
        inotify::add_watch(&watcher, &volume, WatchFlags::DELETE_SELF).unwrap();
        let mut container = Actor::start();
        container.copy_mount_namespace(Propagation::Private);
        container.open(&volume);
        mounts::unmount(&volume).unwrap();
        drop(container);
        eventually("the file system to be freed", || {
            rustix::io::read(&watcher, &mut [0; 64]).ok()
        });
    });
}

#[test]
fn a_pod_cannot_pose_as_another_inside_its_own_volume() {
    let node = Node::new();
    let [impostor, victim] = ["impostor", "victim"].map(|name| node.pod(name));
    let cgroup = PodCgroup::new(&victim);
    let _container = cgroup.start_container();
    let real = victim.memory_volume("cache");
    let copy_of = |path: &Path| {
        impostor
            .disk_volume("scratch")
            .join(path.strip_prefix("/").unwrap())
    };
    let (fake, fake_pod) = (make_dir(copy_of(&real)), copy_of(&victim.dir));
    let mut watch = node.podhold.watch_calls();

    let mut actor = Actor::start();
    actor.mount_tmpfs(&fake);
    let file = actor.open(make_file(fake.join("held"), ""));
    mounts::assert_busy(&fake);
    actor.close(file);
    mounts::unmount(&fake).unwrap();
    fs::remove_dir_all(&fake_pod).unwrap();

    watch.wait_for(
        json!({"op": "unlink", "path": fake_pod, "error": null, "pod_uid": impostor.uid}),
    );
    watch
        .interrupt()
        .records
        .assert_none(json!({"pod_uid": victim.uid}));
    node.podhold
        .why(&victim)
        .assert_matches(json!({"state": "running", "findings": []}));
}

#[test]
fn a_mount_that_takes_over_an_id_inherits_no_blame() {
    let node = Node::alone();
    let pod = node.pod("web-0");
    let volume = pod.memory_volume("cache");
    let mut watch = node.podhold.watch();
    let [mut former, mut innocent, mut culprit] = [(); 3].map(|()| Actor::start());
    let file = former.open(volume.join("data"));
    mounts::assert_busy(&volume);
    watch.wait_for(json!({"type": "finding", "holders": [{"pid": former.pid()}]}));

    former.close(file);
    mounts::unmount(&volume).unwrap();
    // The kernel gives out the lowest free mount id and device number.
    innocent.chdir(mounts::tmpfs(node.outside("unrelated")));
    culprit.chdir(pod.memory_volume("cache"));
    mounts::assert_busy(&volume);

    let finding = watch.wait_for(json!({"type": "finding", "holders": [{"pid": culprit.pid()}]}));
    assert_eq!(finding["holders"].items().len(), 1, "{finding}");
    let records = watch.interrupt().records;
    records.assert_none(json!({"holders": [{"pid": innocent.pid()}]}));
}

#[test]
fn a_process_that_takes_over_a_pid_inherits_no_blame() {
    let mut node = Node::new();
    let volume = node.pod("web-0").memory_volume("cache");
    let namespace = PidNamespace::new();
    let [mut former, mut culprit] = [(); 2].map(|()| namespace.actor());
    let pid = former.pid();
    node.podhold.confinement = Confinement::Inside(namespace);
    let Confinement::Inside(namespace) = &node.podhold.confinement else {
        unreachable!()
    };
    let mut watch = node.podhold.watch();
    former.open(volume.join("data"));
    drop(former);

    // This setting is the pid namespace's own.
    let rewind = format!("echo {} > /proc/sys/kernel/ns_last_pid", pid - 1);
    let _heir = eventually("the pid to be given out again", || {
        run(namespace
            .command(Path::new("/bin/sh"))
            .args(["-c", &rewind]))
        .exits(0);
        Some(namespace.actor()).filter(|heir| heir.pid() == pid)
    });
    culprit.chdir(&volume);
    mounts::assert_busy(&volume);

    let finding = watch.wait_for(json!({"type": "finding", "basis": "observed"}));
    finding["holders"]
        .only(json!({}))
        .assert_matches(json!({"pid": culprit.pid()}));
}
