//! The session, through unmodified ferrisetw, against stand-ins for ETW and synthetic events.

#![cfg(all(windows, target_env = "gnu"))]

mod etw;

use std::os::windows::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs};

use tempfile::TempDir;
use tracer_core::model::{Cause, LossSite, Op, Pid};
use tracer_core::node::observation::Observation;
use tracer_core::node::source::{Scanner, Tracer};
use tracer_diagnosis::{Engine, Mode, Settings, Urgency};
use tracer_etw::event::{Provider, Status};
use tracer_etw::live::{
    NodeOptions, NodeScanner, Session, StartError, WindowsHost, clock, serve_scan,
};
use tracer_etw::synthetic::{Payload, SERVER_2022, SHARE_ALL, SHARE_READ_WRITE, Script};

use self::etw::{Running, Step};

const UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";
const FIRST: &str = "podhold-0";
const ANNOUNCE_STOPS: &str = "PODHOLD_TEST_ANNOUNCE_STOPS";
const IS_CHILD: &str = "PODHOLD_TEST_CHILD";
/// No process has it.
const REMOVER: u32 = 999_996;

struct Stage {
    node: Arc<WindowsHost>,
    root: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        etw::state().sessions.clear();
        etw::state().failure = None;
        let root = tempfile::tempdir().unwrap();
        for directory in ["containers", r"volumes\kubernetes.io~empty-dir\cache"] {
            fs::create_dir_all(root.path().join("pods").join(UID).join(directory)).unwrap();
        }
        let options = NodeOptions {
            kubelet_root: Some(root.path().into()),
            runtime_root: Some(root.path().into()),
            scan_arguments: &["--ignored", "--exact", "scan_helper"],
            ..NodeOptions::default()
        };
        Self {
            node: Arc::new(WindowsHost::locate(&options).unwrap()),
            root,
            _turn: turn,
        }
    }

    fn start(&self) -> Result<Session, StartError> {
        Session::start(Arc::clone(&self.node), None)
    }

    fn file(&self) -> String {
        format!(
            r"{}\pods\{UID}\volumes\kubernetes.io~empty-dir\cache\a",
            self.root.path().display()
        )
    }

    fn one_open(&self) -> Script {
        let mut script = Script::new(SERVER_2022);
        script.open(REMOVER, &self.file(), SHARE_ALL);
        script
    }
}

fn poll_until(session: &mut Session, is_last: impl Fn(&Observation) -> bool) -> Vec<Observation> {
    let (mut seen, start) = (Vec::new(), Instant::now());
    while !seen.iter().any(&is_last) {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "got only {seen:#?}"
        );
        session.poll(Duration::from_millis(20), &mut seen);
    }
    seen
}

fn is_open(observation: &Observation) -> bool {
    matches!(observation, Observation::Call(call) if call.op == Op::Open)
}

fn next_loss(session: &mut Session) -> (u64, LossSite) {
    let mut seen = poll_until(session, |it| matches!(it, Observation::Lost { .. })).into_iter();
    seen.find_map(|it| match it {
        Observation::Lost { count, site, .. } => Some((count, site)),
        _ => None,
    })
    .unwrap()
}

fn assert_nothing_is_left() {
    let etw = etw::state();
    assert_eq!((etw.sessions.len(), etw.readers.len()), (0, 0));
}

#[test]
fn it_asks_for_large_buffers_and_few_events() {
    let stage = Stage::new();
    let session = stage.start().unwrap();
    let etw = etw::state();
    let running = &etw.sessions[FIRST];
    const REAL_TIME: u32 = 0x100;
    const INDEPENDENT: u32 = 0x0800_0000;
    assert_eq!(
        (running.buffer_kib, running.mode),
        (256, REAL_TIME | INDEPENDENT)
    );
    let asked: Vec<_> = running
        .providers
        .iter()
        .map(|it| ((it.guid >> 96) as u32, it.level, it.keywords))
        .collect();
    assert_eq!(
        asked,
        [
            (0x22fb2cd6, 4, 0x10),
            (0xe2816346, 4, 0x1),
            (0xedd08927, 4, 0xCE0)
        ]
    );
    assert_eq!(
        running.providers[2].ids,
        [12, 13, 14, 18, 19, 24, 26, 27, 29]
    );
    drop((etw, session));
    assert_nothing_is_left();
}

#[test]
fn a_start_that_fails_says_why_and_leaves_nothing() {
    let stage = Stage::new();
    for step in [Step::Start, Step::Enable(0), Step::Enable(2), Step::Open] {
        for (code, advice) in [
            (5, "as an administrator"),
            (1450, "logman query -ets"),
            (87, "os error 87"),
        ] {
            etw::state().failure = Some((step, code));
            let error = stage.start().err().unwrap().to_string();
            assert!(error.contains(advice), "{step:?}: {error}");
            assert_nothing_is_left();
        }
    }
}

#[test]
fn a_start_succeeds_after_one_whose_consumer_was_refused() {
    let stage = Stage::new();
    for _ in 0..50 {
        etw::state().failure = Some((Step::Open, 5));
        assert!(matches!(stage.start(), Err(StartError::Denied(_))));
        etw::state().failure = None;
        drop(stage.start().unwrap());
    }
    assert_nothing_is_left();
}

#[test]
fn what_a_crash_left_is_stopped_and_a_live_session_is_not() {
    let stage = Stage::new();
    for name in [FIRST, "podhold-5", "somebody else's"] {
        etw::state()
            .sessions
            .insert(name.to_owned(), Running::default());
    }
    let sessions = [stage.start().unwrap(), stage.start().unwrap()];
    assert!(
        etw::state()
            .sessions
            .keys()
            .eq([FIRST, "podhold-1", "somebody else's"])
    );
    let more: Vec<_> = (2..8).map(|_| stage.start().unwrap()).collect();
    assert!(matches!(stage.start(), Err(StartError::NoSlot)));
    drop((sessions, more));
    assert!(etw::state().sessions.keys().eq(["somebody else's"]));
}

#[test]
fn the_last_events_arrive_at_the_finish() {
    let stage = Stage::new();
    let mut session = stage.start().unwrap();
    let mut script = stage.one_open();
    script.create(REMOVER, &stage.file(), 0, 0);
    if let Some(running) = etw::state().sessions.get_mut(FIRST) {
        (running.unflushed, running.events_lost) = (script.events, 3);
    }
    let mut seen = Vec::new();
    session.finish(&mut seen);
    assert!(
        matches!(
            seen[..],
            [
                Observation::Call(_),
                Observation::Unanswered(_),
                Observation::Lost { count: 3, .. }
            ]
        ),
        "{seen:#?}"
    );
    assert_nothing_is_left();
}

#[test]
fn each_kind_of_loss_is_counted_once() {
    let stage = Stage::new();
    let mut session = stage.start().unwrap();
    for (events, buffers, count) in [(40, 2, 42), (47, 2, 7)] {
        if let Some(running) = etw::state().sessions.get_mut(FIRST) {
            (running.events_lost, running.buffers_lost) = (events, buffers);
        }
        assert_eq!(next_loss(&mut session), (count, LossSite::EtwBuffers));
    }

    let mut script = Script::new(SERVER_2022);
    script.log(8, Provider::KernelFile, (15, 1), Payload::default());
    script.log(8, Provider::KernelFile, (12, 1), Payload::default().u64(1));
    etw::deliver(FIRST, script.events);
    assert_eq!(next_loss(&mut session), (1, LossSite::EtwPayload));

    let mut script = Script::new(SERVER_2022);
    (0..65_536 + 100).for_each(|_| script.end(Status::SUCCESS));
    etw::deliver(FIRST, script.events);
    assert_eq!(next_loss(&mut session), (100, LossSite::RingBuffer));
}

#[test]
fn a_session_that_is_stopped_from_outside_is_started_again() {
    let stage = Stage::new();
    let mut session = stage.start().unwrap();
    etw::state().failure = Some((Step::Start, 1450));
    etw::state().stop(FIRST);
    assert_eq!(next_loss(&mut session), (1, LossSite::EtwSession));
    etw::state().failure = None;
    while etw::state().sessions.is_empty() {
        session.poll(Duration::from_millis(20), &mut Vec::new());
    }
    etw::deliver(FIRST, stage.one_open().events);
    poll_until(&mut session, is_open);
}

#[test]
fn a_session_is_stopped_even_if_main_returns_without_dropping_it() {
    if env::var_os(IS_CHILD).is_some() {
        return std::mem::forget(Stage::new().start().unwrap());
    }
    let _stage = Stage::new();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child
        .arg("main_returns")
        .env(IS_CHILD, "1")
        .env(ANNOUNCE_STOPS, "1")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).ends_with("stopped podhold-0\n"),
        "{output:?}"
    );
}

#[test]
fn podholds_own_calls_are_left_out() {
    let stage = Stage::new();
    let mut session = stage.start().unwrap();
    let mut script = Script::new(SERVER_2022);
    script.refuse(std::process::id(), &stage.file(), Status::SHARING_VIOLATION);
    script.open(REMOVER, &stage.file(), SHARE_ALL);
    etw::deliver(FIRST, script.events);
    assert_eq!(poll_until(&mut session, is_open).len(), 1);
}

#[test]
#[ignore = "the scanner runs it in a process of its own"]
fn scan_helper() {
    serve_scan().unwrap();
}

/// The holder and the scan are real.
#[test]
fn a_traced_refusal_joins_the_scanned_holder_and_a_loss_asks_for_a_new_scan() {
    let stage = Stage::new();
    let held = fs::File::options()
        .write(true)
        .create_new(true)
        .share_mode(SHARE_READ_WRITE)
        .open(stage.file());
    let mut shell = Command::new("cmd.exe");
    let mut holder = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(held.unwrap())
        .spawn()
        .unwrap();
    drop(shell);

    let settings = Settings {
        roots: stage.node.roots.clone(),
        node_name: stage.node.name.clone(),
        mode: Mode::Live,
        records_calls: false,
    };
    let (mut engine, mut scanner) = (
        Engine::new(settings, clock()),
        NodeScanner::new(Arc::clone(&stage.node)),
    );
    let mut session = stage.start().unwrap();
    let mut script = Script::new(SERVER_2022);
    script.open(holder.id(), &stage.file(), SHARE_READ_WRITE);
    script.start(REMOVER, 4, "kubelet.exe");
    script.refuse(REMOVER, &stage.file(), Status::SHARING_VIOLATION);
    etw::deliver(FIRST, script.events);
    let seen = poll_until(&mut session, |it| {
        matches!(it, Observation::RemovalRefused(_))
    });
    seen.into_iter()
        .for_each(|observation| engine.observe(observation));
    assert_eq!(engine.urgency(), Urgency::Now);
    let mut scan = |engine: &mut Engine| {
        engine.begin_scan();
        engine.set_survey(scanner.survey());
        engine.diagnose(scanner.inspect(&engine.plan()), clock().moment);
        engine.verdicts().pods.remove(0).findings.remove(0)
    };
    let before = scan(&mut engine);

    etw::state().sessions.get_mut(FIRST).unwrap().events_lost = 5;
    let seen = poll_until(&mut session, |it| matches!(it, Observation::Lost { .. }));
    engine.begin_scan();
    seen.into_iter()
        .for_each(|observation| engine.observe(observation));
    let (urgency, after) = (engine.urgency(), scan(&mut engine));
    holder.kill().unwrap();
    holder.wait().unwrap();

    assert_eq!((urgency, engine.verdicts().lost_events), (Urgency::Soon, 5));
    for (finding, knows_since) in [(before, true), (after, false)] {
        assert_eq!(
            (finding.cause, finding.call.unwrap().attempts),
            (Cause::Held, 1)
        );
        let [named] = &finding.holders[..] else {
            panic!("{:#?}", finding.holders)
        };
        assert_eq!(
            (named.pid, named.handle.is_some(), named.since.is_some()),
            (Some(Pid(holder.id())), true, knows_since)
        );
    }
}
