//! kubelet cannot reach the API server, so it neither hears of a deletion nor completes one.

use std::time::Duration;

use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::{REACTION_TIME, TIMESTAMP_SLACK};
use crate::model::{Cause, Culprit, Debounce, Effect, Finding, Gate, NextStep, text};
use crate::node::observation::{Kubelet, LoggedError, NodeLease, Operation, RunState};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let (gate, summary) = match case.gate {
        Some(Gate::ApiServer) => (
            Gate::ApiServer,
            "the node has finished, but kubelet cannot reach the API server to say so",
        ),
        _ if case.is_deletion_unheard() => (
            Gate::PodWorker,
            "kubelet has not heard of the deletion: it cannot reach the API server",
        ),
        _ => return Vec::new(),
    };
    let has_waited = case
        .requested()
        .is_some_and(|at| case.has_lasted(at, REACTION_TIME));
    // Without the Lease, a pod that is in its grace period shows nothing of an outage.
    let is_seen =
        case.node.cluster.lease.is_some() || case.node.api.pods().is_none() || case.is_late();
    let effect = if has_waited && is_seen {
        Effect::Blocks
    } else {
        Effect::Delays
    };
    Vec::from_iter(finding(case, gate, summary).map(|finding| finding.effect(effect)))
}

/// Where podhold is cut off as well, it cannot know which pods have been deleted.
pub fn judge_node(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let summary = "kubelet cannot reach the API server, so it would not hear of a deletion";
    let has_lasted = latest_error(case).is_some_and(|error| case.persists(error));
    let found = finding(case, Gate::PodWorker, summary)
        .filter(|_| has_lasted && case.node.api.pods().is_none());
    Vec::from_iter(found.map(|finding| {
        finding
            .effect(Effect::BlocksNext)
            .debounce(Debounce::Waiting)
    }))
}

fn latest_error<'a>(case: &Case<'a>) -> Option<&'a LoggedError> {
    let lease = case.node.cluster.lease;
    // kubelet renews its Lease after a quarter of its duration.
    let is_on_time = |lease: NodeLease| {
        let age = case
            .moment_of(lease.read)
            .since(case.moment_of(lease.renewed));
        age <= lease.duration / 4 + 2 * TIMESTAMP_SLACK
    };
    if lease.is_some_and(is_on_time) {
        return None;
    }
    let renewed = lease.map(|lease| lease.renewed);
    let errors = case
        .node_errors()
        .filter(|error| error.operation == Operation::ReachApiServer);
    // A Lease that was renewed afterwards shows that the way is open again.
    errors
        .filter(|error| case.is_recent(error) && error.last > renewed)
        .max_by_key(|error| error.last)
}

/// The age of kubelet's Lease, if two renewals in a row have not come.
fn stale_lease(case: &Case) -> Option<Duration> {
    let lease = case.node.cluster.lease?;
    let renewed = case.moment_of(lease.renewed);
    let read = case.moment_of(lease.read);
    let missed = read.since(renewed.max(case.kubelet()?.started));
    (missed > lease.duration / 2 + TIMESTAMP_SLACK).then(|| read.since(renewed))
}

fn finding(case: &Case, gate: Gate, summary: &str) -> Option<Finding> {
    let (error, lease_age) = (latest_error(case), stale_lease(case));
    let is_running = case
        .kubelet()
        .is_none_or(|kubelet| kubelet.state != RunState::Stopped);
    if (error.is_none() && lease_age.is_none())
        || !is_running
        || case.node.survey.kubelet == Kubelet::Down
    {
        return None;
    }
    let next = NextStep::reads(
        "restore the node's way to the API server (network, proxy or certificate), and \
         kubelet does the rest; its log has the error",
        case.kubelet_log_tail(),
    );
    let finding = Finding::new(Cause::ApiUnreachable, gate, summary.to_owned(), next)
        .blames(Culprit::api_server())
        .quotes(error.map(LoggedError::quote))
        .evidence(error.map(|_| "kubelet's own requests to the API server fail".to_owned()))
        .evidence(lease_age.map(|age| {
            format!(
                "kubelet last renewed the node's Lease {} ago",
                text::age(age)
            )
        }))
        .warning((gate == Gate::PodWorker).then(|| {
            "a forced deletion would leave the containers running on the node".to_owned()
        }));
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn cut_off(scenario: Scenario) -> Scenario {
        scenario.logs(
            Operation::ReachApiServer,
            FailureKind::Unreachable,
            "connection refused",
        )
    }

    fn lease(age: u64) -> Option<NodeLease> {
        Some(NodeLease {
            renewed: wall_ago(age),
            read: wall_ago(0),
            duration: seconds(40),
        })
    }

    #[test]
    fn kubelet_has_not_heard_of_the_deletion() {
        let why = cut_off(Scenario::at(Gate::PodWorker, 50)).why();
        assert_snapshot!(
            why.is_stuck(Cause::ApiUnreachable)
                .blames(CulpritKind::ApiServer, "the API server")
        );
    }

    #[test]
    fn a_stale_lease_shows_it_without_the_log() {
        let node = Scenario::at(Gate::PodWorker, 50).without_logs();
        node.with(|it| it.cluster.lease = lease(60))
            .why()
            .is_stuck(Cause::ApiUnreachable);
    }

    #[test]
    fn kubelet_cannot_report_that_it_has_finished() {
        let why = cut_off(Scenario::at(Gate::ApiServer, 20))
            .why()
            .is_stuck(Cause::ApiUnreachable);
        assert_eq!(why.first().gate, Some(Gate::ApiServer));
    }

    #[test]
    fn an_outage_is_over_once_the_lease_is_renewed() {
        let node =
            cut_off(Scenario::at(Gate::PodWorker, 20)).with(|it| it.cluster.lease = lease(1));
        node.why().is_waiting(Cause::GracePeriod);
    }

    #[test]
    fn where_podhold_is_cut_off_too_no_pod_is_blamed() {
        let why = cut_off(Scenario::running().without_api()).why();
        assert!(
            why.finds(&[(Cause::ApiUnreachable, Effect::BlocksNext)])
                .0
                .pods
                .is_empty()
        );
    }
}
