//! What holds over time, whatever the cause.

use tracer_core::model::record::{Body, Record};
use tracer_core::model::{Gap, PodUid};

use super::*;
use crate::{Engine, Mode};

const HOLDER: Pid = Pid(812);

fn held() -> Scenario {
    Scenario::at(Gate::Volumes, 60)
        .process(HOLDER, "backup")
        .holds(HOLDER, &empty_dir())
}

/// A daemon that has confirmed the node's findings, and handed out their records.
fn watching(node: &Scenario) -> Engine {
    let mut engine = node.start(Mode::Live, ago(50));
    node.scan(&mut engine, ago(40));
    engine.take_records();
    engine
}

fn kinds(records: &[Record]) -> Vec<&'static str> {
    let kind = |record: &Record| match &record.body {
        Body::Finding(finding) if finding.cleared => "cleared",
        Body::Finding(_) => "finding",
        Body::Teardown(_) => "teardown",
        _ => "other",
    };
    records.iter().map(kind).collect()
}

#[test]
fn a_read_error_is_no_empty_node() {
    let gap = Gap::NodeUnreadable {
        what: "the pods directory",
        reason: "EIO".to_owned(),
    };
    let unreadable = Scenario::at(Gate::Cleanup, 0).with(|it| it.survey.gaps.push(gap));
    let why = unreadable.start(Mode::Once, ago(0)).verdicts();
    assert!(why.is_inconclusive());
    assert_snapshot!(Answer::checked(why));

    let mut engine = watching(&held());
    unreadable.scan(&mut engine, ago(30));
    unreadable.scan(&mut engine, ago(0));
    assert_eq!(kinds(&engine.take_records()), [""; 0]);
    held().scan(&mut engine, ago(0));
    Answer::checked(engine.verdicts()).is_stuck(Cause::Held);
}

#[test]
fn an_outage_of_the_api_server_clears_no_finding() {
    let kept =
        Scenario::at(Gate::Finalizers, 60).with(|it| it.object().finalizers.push(Name::new("a/b")));
    for (node, cause) in [(held(), Cause::Held), (kept, Cause::Finalizer)] {
        let mut engine = watching(&node);
        let event = ApiEvent::Failed("connection refused".to_owned());
        engine.observe(Observation::Api { at: ago(30), event });
        node.without_api().scan(&mut engine, ago(0));
        assert_eq!(kinds(&engine.take_records()), [""; 0]);
        Answer::checked(engine.verdicts()).is_stuck(cause);
    }
}

#[test]
fn a_finding_is_cleared_when_its_holder_has_gone() {
    let mut engine = watching(&held());
    Scenario::at(Gate::Volumes, 60).scan(&mut engine, ago(35));
    assert_eq!(kinds(&engine.take_records()), ["cleared"]);
}

#[test]
fn a_signal_that_does_not_stop_a_container_opens_no_teardown() {
    let node = Scenario::running().without_api();
    for (is_to_child, is_term) in [(true, true), (false, false), (false, true)] {
        let mut engine = node.start(Mode::Live, ago(100));
        engine.observe(Observation::Signalled(Signal {
            at: ago(90),
            target: node.actor(WORKER),
            target_started: node.survey.processes[&WORKER].started,
            is_kill: false,
            is_to_child,
            is_term,
        }));
        for age in [85, 10, 0] {
            node.scan(&mut engine, ago(age));
        }
        assert!(engine.verdicts().pods.is_empty(), "{is_to_child} {is_term}");
    }
}

/// Ten pods wait at the same gate, with nothing in their way.
fn drain(waited: u64) -> Scenario {
    let mut node = Scenario::at(Gate::Volumes, waited);
    for index in 1..10 {
        let other = PodUid::parse(format!("{index:08}-0000-4000-8000-000000000000")).unwrap();
        let object = ApiPod {
            uid: other.clone(),
            ..node.object().clone()
        };
        let directory = node.directory().clone();
        node.objects.as_mut().unwrap().push(object);
        node.survey.directories.insert(other, directory);
    }
    node
}

#[test]
fn a_drain_on_a_starved_node_is_slow_and_not_stuck() {
    let starved = |waited| {
        drain(waited)
            .with(|it| it.survey.pressure.cpu = Some(90))
            .why()
    };
    assert!(!starved(300).0.is_blocked());
    assert!(starved(700).0.is_blocked());
    assert!(drain(300).why().0.is_blocked());
}

#[test]
fn a_stuck_pod_stays_stuck_when_a_drain_begins() {
    let stuck = Scenario::at(Gate::Volumes, 300).csi_volume();
    let mut node = drain(5);
    node.objects.as_mut().unwrap()[0] = stuck.objects.as_ref().unwrap()[0].clone();
    let mut drained = stuck.clone();
    for object in node.objects.iter().flatten().skip(1) {
        drained.survey.directories.insert(
            object.uid.clone(),
            node.survey.directories[&object.uid].clone(),
        );
        drained.objects.as_mut().unwrap().push(object.clone());
    }
    for pressure in [None, Some(90)] {
        drained.survey.pressure.cpu = pressure;
        let why = drained.why();
        let states = Vec::from_iter(why.0.pods.iter().map(|it| it.status.state));
        assert_eq!(states[..2], [State::Stuck, State::TearingDown], "{why}");

        let mut daemon = stuck.start(Mode::Live, ago(20));
        stuck.scan(&mut daemon, ago(10));
        assert!(daemon.verdicts().is_blocked());
        for moment in [ago(4), ago(2), ago(0)] {
            drained.scan(&mut daemon, moment);
            assert_eq!(daemon.stuck_pods().count(), 1);
        }
    }
}

#[test]
fn what_is_seen_blocks_on_a_starved_node_too() {
    let node = drain(20).with(|it| it.survey.pressure.cpu = Some(90));
    let why = node
        .process(HOLDER, "backup")
        .holds(HOLDER, &empty_dir())
        .why();
    assert_eq!(why.0.pods[0].status.state, State::Stuck);
    why.blames(CulpritKind::Process, "backup");
}

#[test]
fn no_gate_of_a_healthy_teardown_is_stuck() {
    for gate in [
        Gate::Containers,
        Gate::Tasks,
        Gate::Sandbox,
        Gate::Volumes,
        Gate::Cgroup,
        Gate::ApiServer,
    ] {
        for node in [Scenario::at(gate, 8), Scenario::at(gate, 8).without_logs()] {
            let why = node.why();
            assert_eq!(why.0.pods[0].status.gate.as_ref().unwrap().name, gate);
            assert!(
                !why.0.is_blocked() && !node.without_api().why().0.is_blocked(),
                "{why}"
            );
        }
    }
}

#[test]
fn pods_that_are_stuck_do_not_make_a_node_slow() {
    let mut node = drain(300)
        .with(|it| it.survey.pressure.cpu = Some(90))
        .process(HOLDER, "backup");
    for other in Vec::from_iter(
        node.survey
            .directories
            .keys()
            .filter(|it| **it != uid())
            .cloned(),
    ) {
        let volume = node
            .roots
            .pod(&other)
            .join("volumes/kubernetes.io~secret/tls");
        node = node.mount(&volume, "tmpfs", "tmpfs").holds(HOLDER, &volume);
    }
    assert!(
        node.why()
            .0
            .pods
            .iter()
            .all(|pod| pod.status.state == State::Stuck)
    );
}

#[test]
fn a_finding_that_one_scan_alone_has_is_only_a_wait() {
    let node = Scenario::at(Gate::Volumes, 300)
        .csi_volume()
        .without_driver();
    Answer::checked(node.start(Mode::Once, ago(0)).verdicts()).is_waiting(Cause::Unknown);
}
