//! A lab's own cgroup in every hierarchy, which becomes the root of its cgroup namespace.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::wait;

pub const MOUNT_ROOT: &str = "/sys/fs/cgroup";
/// Holds the node's own processes: a version 2 cgroup with processes can't hand controllers down.
const LEAF: &str = "node";
const KUBELET_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// A mounted cgroup hierarchy.
pub struct Hierarchy {
    pub mount_point: PathBuf,
    pub version: Version,
    /// The directory of our own cgroup.
    current: PathBuf,
}

pub enum Version {
    /// `controllers` is as in `/proc/self/cgroup`: `cpu,cpuacct`, or `name=systemd`.
    One {
        controllers: String,
    },
    Two,
}

impl Hierarchy {
    pub fn all() -> Result<Vec<Self>> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let only_version_two = Path::new(MOUNT_ROOT).join("cgroup.controllers").exists();
        let hierarchies = memberships
            .lines()
            .filter_map(|line| Self::parse(line, only_version_two));
        Ok(hierarchies
            .filter(|hierarchy| hierarchy.current.exists())
            .collect())
    }

    fn parse(membership: &str, only_version_two: bool) -> Option<Self> {
        let (_id, rest) = membership.split_once(':')?;
        let (controllers, path) = rest.split_once(':')?;
        let root = Path::new(MOUNT_ROOT);
        let (version, mount_point) = match controllers {
            "" if only_version_two => (Version::Two, root.to_owned()),
            "" => (Version::Two, root.join("unified")),
            _ => (
                Version::One {
                    controllers: controllers.to_owned(),
                },
                root.join(controllers.trim_start_matches("name=")),
            ),
        };
        let current = mount_point.join(path.trim_start_matches('/'));
        Some(Self {
            mount_point,
            version,
            current,
        })
    }

    pub fn is_the_only_one(&self) -> bool {
        self.mount_point == Path::new(MOUNT_ROOT)
    }

    /// The lowest cgroup that can be a lab's parent, so that most of our limits stay in force.
    fn parent_for_lab(&self) -> Result<&Path> {
        if !self.is_the_only_one() {
            return Ok(&self.current);
        }
        let delegates_enough = |dir: &&Path| {
            let enabled =
                fs::read_to_string(dir.join("cgroup.subtree_control")).unwrap_or_default();
            KUBELET_CONTROLLERS
                .iter()
                .all(|name| enabled.split_whitespace().any(|on| on == *name))
        };
        self.current
            .ancestors()
            .find(delegates_enough)
            .with_context(|| {
                format!(
                    "kubelet needs more cgroup controllers: write \"+{}\" to \
                 {MOUNT_ROOT}/cgroup.subtree_control",
                    KUBELET_CONTROLLERS.join(" +")
                )
            })
    }
}

/// The cgroups of one lab.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    const RECORD: &str = "cgroups";

    /// Creates the cgroups `name`, having noted them in `state` for whoever cleans up.
    pub fn create(name: &str, state: &Path) -> Result<Self> {
        let dirs = Hierarchy::all()?
            .iter()
            .map(|hierarchy| Ok(hierarchy.parent_for_lab()?.join(name)))
            .collect::<Result<Vec<_>>>()?;
        let record: String = dirs
            .iter()
            .map(|dir| format!("{}\n", dir.display()))
            .collect();
        fs::write(state.join(Self::RECORD), record)?;
        for dir in &dirs {
            create_usable(dir)?;
            create_usable(&dir.join(LEAF))?;
        }
        Ok(Self(dirs))
    }

    /// The cgroups that were noted in `state`, if the lab got that far.
    pub fn recorded(state: &Path) -> Option<Self> {
        // Anyone can make a directory beside the labs', and must not choose what root removes.
        fs::symlink_metadata(state)
            .ok()
            .filter(|dir| dir.uid() == 0)?;
        let record = fs::read_to_string(state.join(Self::RECORD)).ok()?;
        Some(Self(record.lines().map(PathBuf::from).collect()))
    }

    pub fn open_roots(&self) -> Result<Membership> {
        Membership::open(self.0.iter().cloned())
    }

    pub fn open_leaves(&self) -> Result<Membership> {
        Membership::open(self.0.iter().map(|dir| dir.join(LEAF)))
    }

    /// Whether `pid` is one of the node's own processes.
    pub fn hold(&self, pid: i32) -> bool {
        let members = self
            .0
            .first()
            .map(|dir| fs::read_to_string(dir.join(LEAF).join("cgroup.procs")));
        matches!(members, Some(Ok(members)) if members.lines().any(|line| line.parse() == Ok(pid)))
    }

    /// Removes the cgroups and all below them, once their dying processes have left.
    pub fn remove(&self) -> Result<()> {
        wait::until(
            "the lab's processes to exit",
            Duration::from_secs(60),
            || {
                // Every tree is visited on every round: one frozen tree keeps all the others busy.
                let results: Vec<_> = self.0.iter().map(|dir| remove_tree(dir)).collect();
                results.into_iter().collect()
            },
        )
    }
}

/// The open `cgroup.procs` files of one cgroup in every hierarchy.
pub struct Membership(Vec<File>);

impl Membership {
    fn open(dirs: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let files = dirs.map(|dir| {
            let file = File::options().write(true).open(dir.join("cgroup.procs"));
            file.with_context(|| format!("cannot join {}", dir.display()))
        });
        Ok(Self(files.collect::<Result<_>>()?))
    }

    /// Moves the calling process. It only makes system calls, so it may run before an exec.
    pub fn join(&self) -> io::Result<()> {
        for file in &self.0 {
            rustix::io::write(file, b"0")?;
        }
        Ok(())
    }
}

fn create_usable(dir: &Path) -> Result<()> {
    fs::create_dir(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    // A new version 1 cpuset has no CPUs and no memory nodes, and admits no process.
    if dir.join("cpuset.cpu_exclusive").exists() {
        for setting in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(dir.join(setting), fs::read(dir.with_file_name(setting))?)?;
        }
    }
    Ok(())
}

fn remove_tree(dir: &Path) -> Result<()> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    // The version 1 freezer holds back even SIGKILL.
    let freezer = dir.join("freezer.state");
    if freezer.exists() {
        fs::write(freezer, "THAWED")?;
    }
    let children = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir());
    let results: Vec<_> = children.map(|child| remove_tree(&child)).collect();
    results.into_iter().collect::<Result<()>>()?;
    fs::remove_dir(dir).with_context(|| format!("cannot remove {}", dir.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_our_cgroup_in_each_kind_of_hierarchy() {
        for (membership, only_version_two, expected) in [
            ("4:cpu,cpuacct:/a", false, "/sys/fs/cgroup/cpu,cpuacct/a"),
            ("9:name=systemd:/", false, "/sys/fs/cgroup/systemd"),
            ("0::/a:b", false, "/sys/fs/cgroup/unified/a:b"),
            ("0::/a/b", true, "/sys/fs/cgroup/a/b"),
        ] {
            let hierarchy = Hierarchy::parse(membership, only_version_two).unwrap();
            assert_eq!(hierarchy.current, Path::new(expected));
            assert_eq!(hierarchy.is_the_only_one(), only_version_two);
        }
    }
}
