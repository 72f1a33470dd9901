//! A scratch node, and processes that hold its paths.

use std::fs::{self, File};
use std::io::Read;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, ptr};

use serde_json::{Value, json};
use tempfile::TempDir;
use windows_sys::Win32::System::JobObjects::{AssignProcessToJobObject, CreateJobObjectW};

pub const UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";
pub const SHARE_READ_WRITE: u32 = 0x3;
pub const SHARE_ALL: u32 = 0x7;
const BACKUP_SEMANTICS: u32 = 0x0200_0000;
const IS_HOLDER: &str = "PODHOLD_TEST_HOLDER";

/// xtask sets up a prefix to run these tests in.
pub fn is_wine() -> bool {
    env::var_os("WINEPREFIX").is_some()
}

pub fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

pub fn write(file: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

/// Opens a file or a directory for reading.
pub fn open(path: &Path, share: u32) -> File {
    File::options()
        .read(true)
        .share_mode(share)
        .custom_flags(BACKUP_SEMANTICS)
        .open(path)
        .unwrap()
}

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(podhold: &mut Command) -> Self {
        let output = podhold.output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn finding(&self, status: i32, cause: &str) -> Value {
        let findings = &self.json(status)["pods"][0]["findings"];
        assert!(
            findings[0]["cause"] == cause && findings[1].is_null(),
            "{}",
            self.stdout
        );
        findings[0].clone()
    }
}

pub fn podhold() -> Command {
    Command::new(env!("CARGO_BIN_EXE_podhold"))
}

/// It has one pod, shop/web-0, whose containers have exited.
pub struct Node(TempDir);

impl Node {
    pub fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        write(&node.file(), "");
        write(&node.log(), "");
        for directory in [
            node.pod().join(r"containers\app"),
            node.path(r"runtime\root"),
            node.path("bin"),
        ] {
            fs::create_dir_all(directory).unwrap();
        }
        node
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn pod(&self) -> PathBuf {
        self.path(r"kubelet\pods").join(UID)
    }

    pub fn volume(&self) -> PathBuf {
        self.pod().join(r"volumes\kubernetes.io~empty-dir\cache")
    }

    pub fn file(&self) -> PathBuf {
        self.volume().join("application.log")
    }

    pub fn log(&self) -> PathBuf {
        self.path(&format!(r"log\pods\shop_web-0_{UID}\app\0.log"))
    }

    /// A container id that no other test's job has.
    pub fn container_id(&self) -> String {
        let name = self.0.path().file_name().unwrap().as_encoded_bytes();
        format!(
            "{:0<64}",
            name.iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
        )
    }

    /// As containerd leaves it while the container has a task.
    pub fn add_bundle(&self, id: &str, uid: &str, pod: &str) -> PathBuf {
        let annotations = json!({
            "io.kubernetes.cri.sandbox-uid": uid,
            "io.kubernetes.cri.sandbox-namespace": "shop",
            "io.kubernetes.cri.sandbox-name": pod,
            "io.kubernetes.cri.container-name": "app",
        });
        let bundle = self
            .path(r"runtime\state\io.containerd.runtime.v2.task\k8s.io")
            .join(id);
        write(
            &bundle.join("config.json"),
            json!({"annotations": annotations, "windows": {"layerFolders": null}}).to_string(),
        );
        bundle
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut podhold = podhold();
        podhold.args(arguments).env("PODHOLD_OUTPUT", "json");
        podhold.env("PODHOLD_KUBELET_ROOT", self.path("kubelet"));
        podhold.env("PODHOLD_POD_LOGS", self.path(r"log\pods"));
        podhold.env("PODHOLD_RUNTIME_ROOT", self.path(r"runtime\root"));
        podhold
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// A process of that name which has inherited `held`. Its opener has let go.
    pub fn holder(&self, name: &str, held: File) -> Process {
        Process::start(Process::command(&self.path("bin").join(name)).stderr(held))
    }

    pub fn process(&self, name: &str) -> Process {
        Process::start(&mut Process::command(&self.path("bin").join(name)))
    }
}

pub struct Process(Child);

impl Process {
    /// Runs a copy of this test program at `program`.
    pub fn command(program: &Path) -> Command {
        fs::copy(env::current_exe().unwrap(), program).unwrap();
        let mut command = Command::new(program);
        command
            .args(["--ignored", "stage::idle"])
            .env(IS_HOLDER, "1")
            .stderr(Stdio::null());
        command
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn handle(&self) -> std::os::windows::io::RawHandle {
        self.0.as_raw_handle()
    }

    /// Puts it in a job with the name that a HostProcess container's has.
    pub fn join_container(&self, id: &str) -> OwnedHandle {
        let name = wide(&format!(r"Global\JobContainer_{id}"));
        // SAFETY: the name ends in a NUL, and the job's handle is new and checked.
        unsafe {
            let job = CreateJobObjectW(ptr::null(), name.as_ptr());
            assert_ne!(AssignProcessToJobObject(job, self.handle()), 0);
            OwnedHandle::from_raw_handle(job)
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes its standard input, at which it ends.
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "the other tests run it in a process of its own"]
fn idle() {
    if env::var_os(IS_HOLDER).is_some() {
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).unwrap();
    }
}
