//! What disruption budgets do to the evictions, as [the API server] decides it.
//!
//! [the API server]: https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/registry/core/pod/storage/eviction.go

use serde::Deserialize;
use tracer_core::model::{Command, Gap};
use tracer_core::node::api_objects::{LabelSelector, Metadata, Pod};

use super::forecast::{Kind, Obstacle};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Budget {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    /// None selects no pod, and an empty one every pod of the namespace.
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: usize,
    current_healthy: usize,
    desired_healthy: usize,
    expected_pods: usize,
}

pub struct Eviction<'a> {
    pub budgets: Vec<Budget>,
    /// Of all the nodes that are drained.
    pub evicted: Vec<&'a Pod>,
    /// A replacement has somewhere to go.
    pub has_other_node: bool,
}

impl Budget {
    /// `None` if the pod has too many labels to tell.
    fn applies_to(&self, pod: &Pod) -> Option<bool> {
        // No budget is consulted for a pod that does not run.
        let runs = !(pod.has_finished() || pod.is_pending() || pod.is_deleted());
        match &self.spec.selector {
            Some(selector) if runs && pod.metadata.namespace == self.metadata.namespace => {
                selector.matches(pod.metadata.labels.whole())
            }
            _ => Some(false),
        }
    }

    fn covers(&self, pod: &Pod) -> bool {
        self.applies_to(pod) == Some(true)
    }

    fn is_spent_on(&self, pod: &Pod) -> bool {
        let Status {
            current_healthy,
            desired_healthy,
            ..
        } = self.status;
        let frees_unready = self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (current_healthy >= desired_healthy && desired_healthy > 0);
        self.covers(pod) && (pod.status.is_ready() || !frees_unready)
    }
}

impl Eviction<'_> {
    pub fn obstacles(&self, pods: &[Pod]) -> Vec<Obstacle> {
        pods.iter()
            .filter_map(|pod| Some(self.obstacle(pod)?.of(pod)))
            .collect()
    }

    /// One for each pod of which it is not known whether a budget covers it.
    pub fn gaps(&self, pods: &[Pod]) -> Vec<Gap> {
        let is_unclear = |pod: &&Pod| self.budgets.iter().any(|it| it.applies_to(pod).is_none());
        let gap = |pod: &Pod| {
            let pod = pod.title();
            Gap::Other(format!(
                "the disruption budgets of {pod} (it has too many labels)"
            ))
        };
        pods.iter().filter(is_unclear).map(gap).collect()
    }

    fn obstacle(&self, pod: &Pod) -> Option<Obstacle> {
        let covering = Vec::from_iter(self.budgets.iter().filter(|budget| budget.covers(pod)));
        let list = Command::new("kubectl -n")
            .arg(&pod.metadata.namespace)
            .words("get poddisruptionbudgets");
        let blocks = |summary, advice| {
            Obstacle::blocks(Kind::DisruptionBudget, summary).then(advice, Some(list))
        };
        let [budget] = covering[..] else {
            let names =
                Vec::from_iter(covering.iter().map(|budget| budget.metadata.title())).join(" and ");
            let summary = format!(
                "the disruption budgets {names} overlap, and the API server evicts no pod that has more than one"
            );
            return (covering.len() > 1)
                .then(|| blocks(summary, "let only one of them select the pod"));
        };
        let (
            name,
            Status {
                disruptions_allowed: allowed,
                current_healthy,
                desired_healthy,
                expected_pods,
            },
        ) = (budget.metadata.title(), &budget.status);
        let mut needed = self.evicted.iter().filter(|pod| budget.is_spent_on(pod));
        let count = needed.clone().count();
        if !budget.is_spent_on(pod) || count <= *allowed {
            return None;
        }
        if *allowed == 0 {
            let summary = format!(
                "the disruption budget {name} allows no eviction: it needs {desired_healthy} healthy, and {current_healthy} of {expected_pods} are"
            );
            return Some(blocks(
                summary,
                "add a replica, repair one that is not ready, or loosen the budget",
            ));
        }
        let share = format!("the disruption budget {name} allows {allowed} of {count} evictions");
        Some(if !self.has_other_node {
            blocks(
                format!("{share}, and no other node can take the replacements"),
                "add or uncordon a node",
            )
        } else if needed.all(|pod| pod.controller().is_none()) {
            blocks(
                format!("{share}, and nothing would replace the pods"),
                "loosen the budget",
            )
        } else {
            let turns = count.div_ceil(*allowed);
            Obstacle::note(
                Kind::DisruptionBudget,
                format!(
                    "{share} at a time, so they take {turns} turns, and each waits until its replacements are ready"
                ),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_with_too_many_labels_is_a_gap_and_not_an_all_clear() {
        for (count, obstacles, gaps) in [(1, 1, 0), (2000, 0, 1)] {
            let labels = serde_json::Value::from_iter((0..count).map(|key| (key.to_string(), "")));
            let pods = [from_value(json!({"metadata": {"labels": labels}})).unwrap()];
            let budget = json!({"spec": {"selector": {"matchLabels": {"0": ""}}}});
            let eviction = Eviction {
                budgets: vec![from_value(budget).unwrap()],
                evicted: pods.iter().collect(),
                has_other_node: true,
            };
            assert_eq!(eviction.obstacles(&pods).len(), obstacles);
            assert_eq!(eviction.gaps(&pods).len(), gaps);
        }
    }

    #[test]
    fn a_budget_blocks_only_if_it_can_never_let_the_last_pod_go() {
        for (allowed, ready, has_other_node, expected) in [
            (2, "True", false, None),
            (1, "True", true, Some(false)),
            (1, "True", false, Some(true)),
            (0, "True", true, Some(true)),
            // The budget is met without them.
            (0, "False", true, None),
        ] {
            let pod: Pod = from_value(json!({
                "metadata": {"ownerReferences": [{"kind": "ReplicaSet", "controller": true}]},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
            }))
            .unwrap();
            let status = json!({"disruptionsAllowed": allowed, "currentHealthy": 3, "desiredHealthy": 3 - allowed});
            let budgets =
                vec![from_value(json!({"spec": {"selector": {}}, "status": status})).unwrap()];
            let eviction = Eviction {
                budgets,
                evicted: vec![&pod, &pod],
                has_other_node,
            };
            assert_eq!(
                eviction.obstacle(&pod).map(|it| it.blocking),
                expected,
                "{allowed} {ready}"
            );
        }
    }
}
