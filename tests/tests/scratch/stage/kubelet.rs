//! A process that looks like kubelet, and tears pods down with the calls that kubelet makes.

use std::fs;
use std::io::Write;
use std::os::fd::RawFd;
use std::path::Path;

use libc::{AT_FDCWD, AT_REMOVEDIR, O_APPEND, O_DIRECTORY, O_NOFOLLOW, O_WRONLY};
use podhold_tests::{Actor, syscall};
use rustix::io::Errno;

use super::{Node, Pod, make_dir, make_file, mounts};

pub struct Kubelet {
    pub process: Actor,
}

impl Kubelet {
    pub fn start(node: &Node) -> Self {
        let root_dir = format!("--root-dir={}", node.root.display());
        Self::start_as(node, &["/usr/bin/kubelet", &root_dir])
    }

    pub fn start_as(node: &Node, command_line: &[&str]) -> Self {
        Self::serving(node, Actor::posing_as(command_line))
    }

    /// Has `process` leave what only a kubelet leaves in its root.
    pub fn serving(node: &Node, mut process: Actor) -> Self {
        make_file(
            node.root.join("cpu_manager_state"),
            r#"{"policyName":"none"}"#,
        );
        process.listen(&make_dir(node.root.join("pod-resources")).join("kubelet.sock"));
        Self { process }
    }

    /// Sends its standard error to a file that begins as kubelet's log does.
    pub fn log_to_file(&mut self, node: &Node) {
        let first_line = format!(
            "I{} {:7} server.go:1262] \"Started kubelet\"\n",
            jiff::Timestamp::now().strftime("%m%d %T%.6f"),
            self.process.pid()
        );
        let log = make_file(node.scratch.join("log/kubelet.log"), first_line);
        let open = syscall!(SYS_openat, AT_FDCWD, &log, O_WRONLY | O_APPEND);
        let fd = self.process.must(open);
        self.process
            .must(syscall!(SYS_dup3, fd, libc::STDERR_FILENO, 0));
    }

    /// Logs an error once a second, as if it had done so for the last five.
    pub fn log_error(&self, node: &Node, message: &str) {
        let log = node.scratch.join("log/kubelet.log");
        let mut log = fs::File::options().append(true).open(log).unwrap();
        for age in (0..=5).rev() {
            let time = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(age);
            let (time, pid) = (time.strftime("%m%d %T%.6f"), self.process.pid());
            writeln!(log, "E{time} {pid:7} kubelet.go:1] {message}").unwrap();
        }
    }

    /// From a short-lived child, as kubelet runs `umount`.
    pub fn unmount(&self, path: &Path) -> Result<(), Errno> {
        Actor::named("umount").unmount(path)
    }

    /// Unmounts and removes the pod's subPaths, and then its volumes.
    pub fn tear_down_volumes(&mut self, pod: &Pod) -> Result<(), Errno> {
        let sub_paths = pod.dir.join("volume-subpaths");
        for mount in mounts::under(&sub_paths) {
            self.unmount(&mount)?;
        }
        self.remove_all(&sub_paths)?;
        for plugin in fs::read_dir(pod.dir.join("volumes")).unwrap() {
            for volume in fs::read_dir(plugin.unwrap().path()).unwrap() {
                let volume = volume.unwrap().path();
                if mounts::under(&volume).contains(&volume) {
                    self.unmount(&volume)?;
                }
                self.remove_all(&volume)?;
            }
        }
        Ok(())
    }

    /// Everything that kubelet does once the containers have gone.
    #[track_caller]
    pub fn tear_down(&mut self, pod: &Pod) {
        self.tear_down_volumes(pod).unwrap();
        self.remove_all(&pod.dir).unwrap();
    }

    /// Go's `os.Remove`.
    pub fn remove(&mut self, path: &Path) -> Result<(), Errno> {
        self.unlink(AT_FDCWD, path, 0)
            .or_else(|_| self.unlink(AT_FDCWD, path, AT_REMOVEDIR))
    }

    /// Go's `os.RemoveAll`, with the failures that are part of its normal course.
    pub fn remove_all(&mut self, path: &Path) -> Result<(), Errno> {
        if let Ok(()) | Err(Errno::NOENT) = self.remove(path) {
            return Ok(());
        }
        let parent = self.process.open(path.parent().unwrap());
        let removed = self.remove_from(parent, path);
        self.process.close(parent);
        removed
    }

    fn remove_from(&mut self, parent: RawFd, path: &Path) -> Result<(), Errno> {
        let name = Path::new(path.file_name().unwrap());
        match self.unlink(parent, name, 0) {
            Err(Errno::ISDIR) => {}
            done => return done,
        }
        let emptied = self.empty(parent, path);
        let removed = self.unlink(parent, name, AT_REMOVEDIR);
        emptied.and(removed)
    }

    fn empty(&mut self, parent: RawFd, path: &Path) -> Result<(), Errno> {
        let name = path.file_name().unwrap();
        let open = syscall!(SYS_openat, parent, name, O_DIRECTORY | O_NOFOLLOW);
        let directory = self.process.call(open)? as RawFd;
        let entries = fs::read_dir(path).unwrap();
        let entries: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        // Go carries on after a failure, and reports the first.
        let mut emptied = Ok(());
        for entry in entries {
            emptied = emptied.and(self.remove_from(directory, &entry));
        }
        self.process.close(directory);
        emptied
    }

    fn unlink(&mut self, directory: RawFd, path: &Path, flags: i32) -> Result<(), Errno> {
        self.process
            .call(syscall!(SYS_unlinkat, directory, path, flags))
            .map(drop)
    }
}
