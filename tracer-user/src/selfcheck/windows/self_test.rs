//! `doctor`'s staged faults: a delete that is blocked, and a disk that is attached.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tracer_core::model::{Errno, NodePath, Op};
use tracer_core::node::layout::SCRATCH_DISK;
use tracer_core::node::observation::{Call, Inspection, Observation, Plan, WindowsPlan};
use tracer_core::node::source::Tracer;
use tracer_etw::live::{ScratchDisk, Session, stop_abandoned_sessions};

use super::Stage;
use crate::platform::LocalNode;
use crate::selfcheck::Attempt;
use crate::selfcheck::Check;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A call that a staged step has to cause.
struct Expected<'a> {
    what: &'static str,
    op: Op,
    path: &'a NodePath,
    error: Option<Errno>,
}

struct Test {
    stage: Stage,
    node: LocalNode,
    session: Option<Session>,
    calls: Vec<Call>,
    checks: Vec<Check>,
}

pub fn run(capture: Option<&Path>) -> anyhow::Result<Vec<Check>> {
    let stage = Stage::new()?;
    let node = LocalNode::locate(&stage.node_args())?;
    let abandoned = stop_abandoned_sessions().len();
    let session = Session::start(Arc::clone(&node.0), capture);
    let probes = match (&session, abandoned) {
        (Ok(session), 0) => Check::ok(
            "probes",
            format!("started the ETW session {}", session.name()),
        ),
        (Ok(session), _) => Check::ok(
            "probes",
            format!(
                "started the ETW session {}, and stopped {abandoned} that had been left behind",
                session.name()
            ),
        ),
        (Err(error), _) => Check::failed("probes", error),
    };
    let mut test = Test {
        stage,
        node,
        session: session.ok(),
        calls: Vec::new(),
        checks: vec![probes],
    };
    test.stage.add_container()?;
    test.attach_a_disk(capture)?;
    test.block_a_delete()?;
    // Only the capture shows this, since a session leaves podhold's own calls out.
    let layer = test.stage.layer();
    fs::rename(&layer, layer.with_extension(super::decoders::RENAMED))?;
    if let Some(mut session) = test.session.take() {
        session.finish(&mut Vec::new());
        test.checks.extend(capture.map(super::decoders::check));
    }
    Ok(test.checks)
}

impl Test {
    fn block_a_delete(&mut self) -> anyhow::Result<()> {
        let holder = self.stage.hold()?;
        ensure!(
            self.stage.tear_down()? == Attempt::Blocked,
            "the staged delete was not blocked"
        );
        let path = &self.node.canonical_path(&self.stage.held_file());
        let found = self.scan(path);
        let is_named = found
            .windows
            .files
            .iter()
            .any(|file| file.user.pid == holder.pid() && file.path == *path);
        self.note_scan(
            "holder scan",
            is_named,
            "the holder of a staged file",
            &found,
        );
        drop(holder);
        ensure!(
            self.stage.tear_down()? == Attempt::Done,
            "the staged delete stayed blocked after its holder had ended"
        );
        let call = |what, op, error| Expected {
            what,
            op,
            path,
            error,
        };
        self.expect(
            "file events",
            &[
                call("the holder's open", Op::Open, None),
                call(
                    "the blocked delete",
                    Op::Open,
                    Some(Errno::SHARING_VIOLATION),
                ),
                call("the holder's close", Op::Close, None),
                call("the delete", Op::Unlink, None),
            ],
        );
        Ok(())
    }

    /// With a file held as well, so that it has both faults.
    fn save_snapshot(&mut self, capture: Option<&Path>) -> anyhow::Result<()> {
        let Some(file) = capture.map(|capture| capture.with_extension("json.gz")) else {
            return Ok(());
        };
        let _holder = self.stage.hold()?;
        self.checks.push(match self.stage.snapshot(&file) {
            Ok(()) => Check::ok(
                "snapshot",
                format!("saved {}; send it with the capture", file.display()),
            ),
            Err(error) => Check::failed("snapshot", error),
        });
        Ok(())
    }

    fn attach_a_disk(&mut self, capture: Option<&Path>) -> anyhow::Result<()> {
        let file = self.stage.layer().join(SCRATCH_DISK);
        let layer = self.node.canonical_path(&self.stage.layer());
        let path = &layer.join(SCRATCH_DISK);
        match ScratchDisk::attach(&file) {
            // The trace has yet to be read, so this is the scan's own finding.
            Ok(_attached) => {
                let found = self.scan(&layer);
                let is_named = found.windows.disks.iter().any(|disk| disk.path == *path);
                self.note_scan("disk scan", is_named, "a staged virtual disk", &found);
                self.save_snapshot(capture)?;
            }
            Err(error) => {
                let detail =
                    format!("cannot attach a scratch disk ({error}), so vhd_attached is untested");
                self.checks.push(Check::limited("disk events", detail));
                return self.save_snapshot(capture);
            }
        }
        let call = |what, op| Expected {
            what,
            op,
            path,
            error: None,
        };
        self.expect(
            "disk events",
            &[
                call("the attach", Op::VhdAttach),
                call("the detach", Op::VhdDetach),
            ],
        );
        Ok(())
    }

    fn scan(&self, path: &NodePath) -> Inspection {
        let mut scanner = self.node.scanner();
        scanner.survey();
        let windows = WindowsPlan {
            directories: vec![path.clone()],
            abandoned: vec![path.clone()],
            refused: Vec::new(),
        };
        scanner.inspect(&Plan {
            windows,
            ..Plan::default()
        })
    }

    fn note_scan(&mut self, name: &'static str, is_named: bool, subject: &str, found: &Inspection) {
        let gaps: String = found
            .gaps
            .iter()
            .map(|gap| format!("\n{}", gap.sentence()))
            .collect();
        self.checks.push(if is_named {
            Check::ok(name, format!("found {subject}{gaps}"))
        } else {
            Check::failed(name, format!("did not find {subject}{gaps}"))
        });
    }

    fn expect(&mut self, name: &'static str, expected: &[Expected]) {
        let Some(session) = &mut self.session else {
            return;
        };
        let deadline = Instant::now() + TIMEOUT;
        let missing = loop {
            let mut observations = Vec::new();
            session.poll(Duration::from_millis(100), &mut observations);
            self.calls.extend(observations.into_iter().filter_map(
                |observation| match observation {
                    Observation::Call(call) | Observation::RemovalRefused(call) => Some(call),
                    _ => None,
                },
            ));
            let is_missing = |it: &&Expected| {
                !self
                    .calls
                    .iter()
                    .any(|call| (call.op, &call.path, call.error) == (it.op, it.path, it.error))
            };
            let missing: Vec<_> = expected
                .iter()
                .filter(is_missing)
                .map(|it| it.what)
                .collect();
            if missing.is_empty() || Instant::now() > deadline {
                break missing;
            }
        };
        let all: Vec<_> = expected.iter().map(|it| it.what).collect();
        self.checks.push(match missing[..] {
            [] => Check::ok(name, format!("traced {}", all.join(", "))),
            _ => Check::failed(
                name,
                format!(
                    "did not trace {}. `podhold doctor --capture FILE.etl` saves what did arrive",
                    missing.join(", ")
                ),
            ),
        });
    }
}
