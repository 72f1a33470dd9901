//! What the node's daemon says would block each pod's deletion.

use std::collections::BTreeMap;

use anyhow::anyhow;
use tracer_core::model::{Cause, Command, Effect, Finding, Gap, Gate, Holder, PodRef};
use tracer_core::node::api_objects::Pod;
use tracer_core::node::observation::NodeHealth;

use super::forecast::{Forecast, Obstacle};
use crate::fleet::{Fleet, side_by_side};

/// Questions that come together share one scan of the node.
const PODS_AT_ONCE: usize = 32;
const NEEDS_DAEMON: &str = "holders, hung mounts and all else that only the node shows";

/// Adds the findings, and returns by UID whether each pod that was heard of ignores SIGTERM.
pub fn ask(
    fleet: &Fleet,
    health: &NodeHealth,
    pods: &[Pod],
    forecast: &mut Forecast,
) -> BTreeMap<String, bool> {
    let mut heard = BTreeMap::new();
    if pods.is_empty() {
        return heard;
    }
    let daemon = if health.may_answer() {
        fleet.connect(&forecast.node)
    } else {
        Err(anyhow!("it cannot be reached"))
    };
    let Ok(daemon) = daemon.map_err(|error| {
        forecast
            .gaps
            .push(Gap::Other(format!("{NEEDS_DAEMON} ({error:#})")))
    }) else {
        return heard;
    };
    let answers = side_by_side(pods, PODS_AT_ONCE, |pod| {
        daemon.why(Some(&pod.metadata.uid))
    });
    for (pod, answer) in pods.iter().zip(answers) {
        let report = match answer {
            Ok(answer) => answer.report,
            Err(error) => {
                forecast.gaps.push(Gap::Other(format!(
                    "{} on the node ({error:#})",
                    pod.title()
                )));
                continue;
            }
        };
        for gap in report.gaps {
            forecast
                .gaps
                .extend(Some(gap).filter(|gap| !forecast.gaps.contains(gap)));
        }
        for verdict in report.pods {
            heard.insert(pod.metadata.uid.clone(), verdict.status.ignores_sigterm);
            forecast.obstacles.extend(
                verdict
                    .findings
                    .iter()
                    .filter_map(|it| obstacle(it, pod, pods)),
            );
        }
    }
    heard
}

fn obstacle(finding: &Finding, pod: &Pod, evicted: &[Pod]) -> Option<Obstacle> {
    let is_in_the_way = finding.blocking || finding.effect == Effect::BlocksNext;
    // The pod's object says more of its finalizers.
    if !is_in_the_way || finding.cause == Cause::Finalizer {
        return None;
    }
    let is_evicted = |own: &PodRef| {
        evicted
            .iter()
            .any(|pod| pod.metadata.uid == own.uid.as_str())
    };
    let goes_too = |holder: &Holder| holder.pod.as_ref().is_some_and(is_evicted);
    let mut holders = finding
        .holders
        .iter()
        .filter(|holder| holder.blocking)
        .peekable();
    if finding.cause == Cause::Held && holders.peek().is_some() && holders.all(goes_too) {
        return None;
    }
    // A drain waits only for the object.
    let obstacle = Obstacle::of_finding(finding, finding.gate != Some(Gate::Cleanup)).of(pod);
    Some(obstacle.then(
        "see the evidence, and what frees it",
        Some(Command::new("kubectl podhold why").arg(pod.title())),
    ))
}
