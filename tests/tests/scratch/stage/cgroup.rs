//! A pod's real cgroups, under the test's own so that its limits stay in force.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use podhold_tests::{Actor, eventually};

use super::{Pod, make_dir, mounts, random_hex};

#[derive(Clone, Copy, Debug)]
pub enum Hierarchy {
    /// The one v1 controller that a v2-only machine leaves free to mount.
    V1Freezer,
    V2,
}

#[derive(Clone, Copy, Debug)]
pub enum Naming {
    Cgroupfs,
    /// With the runtime's prefix for a container's scope, such as `cri-containerd`.
    Systemd(&'static str),
}

pub struct PodCgroup {
    pub dir: PathBuf,
    naming: Naming,
    top: PathBuf,
}

pub struct Container {
    pub id: String,
    pub cgroup: PathBuf,
    /// The cgroup as an OCI spec gives it.
    pub cgroups_path: String,
    pub process: Actor,
}

impl PodCgroup {
    pub fn new(pod: &Pod) -> Self {
        Self::of_kind(pod, Hierarchy::V2, Naming::Cgroupfs)
    }

    pub fn of_kind(pod: &Pod, hierarchy: Hierarchy, naming: Naming) -> Self {
        let top = hierarchy
            .own_cgroup()
            .join(format!("podhold-test-{}", random_hex(12)));
        let dir = make_dir(top.join(match naming {
            Naming::Cgroupfs => format!("kubepods/besteffort/pod{}", pod.uid),
            Naming::Systemd(_) => format!(
                "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{}.slice",
                pod.uid.replace('-', "_")
            ),
        }));
        Self { dir, naming, top }
    }

    pub fn start_container(&self) -> Container {
        let id = random_hex(64);
        let pod = self.dir.file_name().unwrap().display();
        let (name, cgroups_path) = match self.naming {
            Naming::Cgroupfs => (id.clone(), format!("/kubepods/besteffort/{pod}/{id}")),
            Naming::Systemd(runtime) => (
                format!("{runtime}-{id}.scope"),
                format!("{pod}:{runtime}:{id}"),
            ),
        };
        let cgroup = make_dir(self.dir.join(name));
        let process = Actor::named("app");
        put(&process, &cgroup);
        Container {
            id,
            cgroup,
            cgroups_path,
            process,
        }
    }

    /// Puts a process in the pod's cgroup itself, outside every container.
    pub fn admit(&self, process: &Actor) {
        put(process, &self.dir);
    }

    /// Puts a process in a systemd unit's cgroup, beside the pods'.
    pub fn admit_to_unit(&self, process: &Actor, unit: &str) {
        put(process, &make_dir(self.top.join("system.slice").join(unit)));
    }

    /// Needs [`Hierarchy::V1Freezer`]: the v2 freezer lets SIGKILL through.
    pub fn freeze(&self) {
        let state = self.dir.join("freezer.state");
        fs::write(&state, "FROZEN").unwrap();
        eventually("the cgroup to freeze", || {
            (fs::read_to_string(&state).unwrap() == "FROZEN\n").then_some(())
        });
    }
}

impl Container {
    pub fn admit(&self, process: &Actor) {
        put(process, &self.cgroup);
    }
}

fn put(process: &Actor, cgroup: &Path) {
    fs::write(cgroup.join("cgroup.procs"), process.outer_pid().to_string()).unwrap();
}

impl Drop for PodCgroup {
    fn drop(&mut self) {
        const ATTEMPTS: usize = 100;
        let home = self.top.parent().unwrap();
        // A process that is exiting can be neither moved nor ignored, only waited for.
        for _ in 0..ATTEMPTS {
            if evacuate_and_remove(&self.top, home).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(50));
        }
        eprintln!("{} is left behind", self.top.display());
    }
}

/// Moving a process out also thaws it.
fn evacuate_and_remove(cgroup: &Path, home: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            evacuate_and_remove(&entry.path(), home)?;
        }
    }
    for pid in fs::read_to_string(cgroup.join("cgroup.procs"))?.lines() {
        fs::write(home.join("cgroup.procs"), pid)?;
    }
    fs::remove_dir(cgroup)
}

impl Hierarchy {
    fn own_cgroup(self) -> PathBuf {
        let (file_system, controller) = match self {
            Self::V1Freezer => ("cgroup", "freezer"),
            Self::V2 => ("cgroup2", ""),
        };
        let mounted = mounts::table()
            .into_iter()
            .find(|mount| mount.file_system == file_system && mount.options.contains(controller));
        let mountpoint = mounted.map(|mount| mount.point).unwrap_or_else(|| {
            let private = Path::new("/run").join(file_system);
            mounts::mount(file_system, &private, file_system, controller);
            private
        });
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let marker = format!(":{controller}:/");
        let own = memberships
            .lines()
            .find_map(|line| line.split_once(&marker));
        mountpoint.join(own.unwrap().1)
    }
}
