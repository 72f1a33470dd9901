//! The events of what a test has a node do.

use std::time::Duration;

use super::payload::Payload;
use crate::event::{PointerSize, Provider, RawEvent, Status};

pub const SERVER_2019: u32 = 17763;
pub const SERVER_2022: u32 = 20348;
pub const SERVER_2025: u32 = 26100;

pub const SHARE_READ_WRITE: u32 = 0x3;
pub const SHARE_ALL: u32 = 0x7;
/// Opens what exists, synchronously.
pub const FOR_READING: u32 = 0x0100_0020;
/// The same for a link itself, with backup intent.
pub const FOR_REMOVAL: u32 = 0x0120_4020;

/// Every request has this address, since a real kernel reuses them at once too.
pub const IRP: u64 = 0xffff_a000_0000_1000;
const DISK: u64 = 0xffff_b000_0000_2000;
const STEP: Duration = Duration::from_micros(10);

#[derive(Clone, Debug)]
pub struct Logged {
    /// Since the session began.
    pub at: Duration,
    pub pid: u32,
    pub provider: Provider,
    pub id: u16,
    pub version: u8,
    pub payload: Vec<u8>,
}

impl Logged {
    pub fn raw(&self) -> RawEvent<'_> {
        RawEvent {
            provider: self.provider,
            id: self.id,
            version: self.version,
            pointer_size: PointerSize::Eight,
            payload: &self.payload,
        }
    }
}

/// What a 64-bit Windows of one build would log.
#[derive(Clone, Debug)]
pub struct Script {
    pub build: u32,
    pub events: Vec<Logged>,
    pub lost_events: u32,
    pub(super) now: Duration,
    last_object: u64,
}

impl Script {
    pub fn new(build: u32) -> Self {
        Self {
            build,
            events: Vec::new(),
            lost_events: 0,
            now: Duration::ZERO,
            last_object: 0xffff_c000_0000_0000,
        }
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
    }

    pub fn log(
        &mut self,
        pid: u32,
        provider: Provider,
        (id, version): (u16, u8),
        payload: Payload,
    ) {
        self.now += STEP;
        self.events.push(Logged {
            at: self.now,
            pid,
            provider,
            id,
            version,
            payload: payload.0,
        });
    }

    pub fn start(&mut self, pid: u32, parent: u32, program: &str) {
        let image = format!(r"\Device\HarddiskVolume3\bin\{program}");
        let payload = Payload::default().u32(pid);
        let (version, payload) = match self.build {
            SERVER_2019 => (2, payload.u64(1).u32(parent).zeros(8)),
            _ => (
                3,
                payload.u64(77).u64(1).u32(parent).u64(76).zeros(16).sid(),
            ),
        };
        let payload = payload.wide(&image).zeros(8).wide("").wide("");
        let (version, payload) = match self.build {
            SERVER_2025 => (4, payload.u32(0)),
            _ => (version, payload),
        };
        self.log(parent, Provider::KernelProcess, (1, version), payload);
    }

    pub fn exit(&mut self, pid: u32, program: &str) {
        let (version, sequence_len) = if self.build == SERVER_2019 {
            (1, 0)
        } else {
            (2, 8)
        };
        let payload = Payload::default()
            .u32(pid)
            .zeros(sequence_len + 72)
            .narrow(program);
        self.log(pid, Provider::KernelProcess, (2, version), payload);
    }

    /// Returns the file object. No result is logged.
    pub fn create(&mut self, pid: u32, path: &str, options: u32, share: u32) -> u64 {
        self.last_object += 0x100;
        let payload = Payload::default()
            .u64(IRP)
            .u64(self.last_object)
            .u32(pid + 4);
        let payload = payload.u32(options).u32(0).u32(share).wide(path);
        self.log(pid, Provider::KernelFile, (12, 1), payload);
        self.last_object
    }

    /// A request can end in any process.
    pub fn end(&mut self, status: Status) {
        let payload = Payload::default().u64(IRP).u64(0).u32(status.0);
        self.log(0, Provider::KernelFile, (24, 0), payload);
    }

    pub fn open(&mut self, pid: u32, path: &str, share: u32) -> u64 {
        let object = self.create(pid, path, FOR_READING, share);
        self.end(Status::SUCCESS);
        object
    }

    pub fn close(&mut self, pid: u32, object: u64) {
        for id in [13, 14] {
            let payload = Payload::default().u64(IRP).u64(object).u64(1).u32(pid + 4);
            self.log(pid, Provider::KernelFile, (id, 1), payload);
            self.end(Status::SUCCESS);
        }
    }

    /// A removal that fails at its open.
    pub fn refuse(&mut self, pid: u32, path: &str, status: Status) {
        self.create(pid, path, FOR_REMOVAL, SHARE_ALL);
        self.end(status);
    }

    pub fn remove(&mut self, pid: u32, path: &str, status: Status) {
        self.change(pid, path, [18, 26], (1, 13), path, status);
    }

    /// As Go does it where it can: the name goes at once, whoever has the file open.
    pub fn remove_as_posix(&mut self, pid: u32, path: &str) {
        self.change(pid, path, [18, 26], (0x13, 64), path, Status::SUCCESS);
    }

    pub fn rename(&mut self, pid: u32, path: &str, target: &str, status: Status) {
        self.change(pid, path, [19, 27], (0, 10), target, status);
    }

    fn change(
        &mut self,
        pid: u32,
        path: &str,
        [plain, with_path]: [u16; 2],
        (extra, class): (u64, u32),
        logged_path: &str,
        status: Status,
    ) {
        let object = self.create(pid, path, FOR_REMOVAL, SHARE_ALL);
        self.end(Status::SUCCESS);
        let fields = Payload::default()
            .u64(IRP)
            .u64(object)
            .u64(1)
            .u64(extra)
            .u32(pid + 4)
            .u32(class);
        self.log(pid, Provider::KernelFile, (plain, 1), fields.clone());
        self.log(
            pid,
            Provider::KernelFile,
            (with_path, 1),
            fields.wide(logged_path),
        );
        self.end(status);
        self.close(pid, object);
    }

    pub fn attach(&mut self, pid: u32, path: &str) {
        let attached = Payload::default().wide(path).u32(1);
        if self.build == SERVER_2019 {
            return self.log(4, Provider::Vhdmp, (1, 0), attached);
        }
        let opened = Payload::default()
            .u32(0)
            .wide(path)
            .zeros(44)
            .u64(DISK + 8)
            .u64(DISK)
            .u64(0);
        self.log(pid, Provider::Vhdmp, (12, 0), opened);
        self.log(
            pid,
            Provider::Vhdmp,
            (25, 0),
            Payload::default().wide(path).u64(DISK),
        );
        self.log(4, Provider::Vhdmp, (1, 0), attached.u64(DISK));
        for id in [14, 30] {
            self.log(
                pid,
                Provider::Vhdmp,
                (id, 0),
                Payload::default().u64(DISK + 8).u64(DISK),
            );
        }
    }

    pub fn detach(&mut self, pid: u32, path: &str) {
        let mut detached = Payload::default().wide(path).u32(1);
        if self.build != SERVER_2019 {
            self.log(pid, Provider::Vhdmp, (26, 0), Payload::default().u64(DISK));
            detached = detached.u64(DISK);
        }
        self.log(4, Provider::Vhdmp, (2, 0), detached);
    }
}
