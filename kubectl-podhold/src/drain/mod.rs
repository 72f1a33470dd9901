//! `drain-check`: whether `kubectl drain` will finish, and how long it should take.
//!
//! Which pods a drain evicts follows [kubectl's filters].
//!
//! [kubectl's filters]: https://github.com/kubernetes/kubectl/blob/v0.32.0/pkg/drain/filters.go

mod budgets;
mod drivers;
mod forecast;
mod pods;
mod verdicts;

use anyhow::{Context, Result};
use serde_json::json;
use tracer_core::model::record::SCHEMA;
use tracer_core::node::api_objects::{Node, Pod};
use tracer_core::node::observation::NodeHealth;

use self::forecast::{Forecast, Kind, Obstacle};
use crate::claims::or_gap;
use crate::cli::{Cli, DrainCheckArgs};
use crate::explain;
use crate::fleet::{Fleet, side_by_side};
use crate::kubectl::{Kubectl, Scope};
use crate::output::{self, Exit};

pub fn run(cli: &Cli, kubectl: &Kubectl, args: &DrainCheckArgs) -> Result<Exit> {
    let all_nodes: Vec<Node> = kubectl.list(Scope::Current, "nodes", &[])?;
    let mut drained: Vec<(&Node, Vec<Pod>)> = Vec::new();
    for name in args
        .nodes
        .iter()
        .map(|name| name.strip_prefix("node/").unwrap_or(name))
    {
        let node = all_nodes.iter().find(|node| node.metadata.name == name);
        let node = node.with_context(|| format!("there is no node \"{name}\""))?;
        if !drained.iter().any(|(other, _)| other.metadata.name == name) {
            let mut pods: Vec<Pod> = kubectl.list(
                Scope::All,
                "pods",
                &[&format!("--field-selector=spec.nodeName={name}")],
            )?;
            pods.retain(pods::is_evicted);
            drained.push((node, pods));
        }
    }
    let is_drained = |node: &Node| {
        drained
            .iter()
            .any(|(it, _)| it.metadata.name == node.metadata.name)
    };
    let mut others = all_nodes.iter().filter(|node| !is_drained(node));
    let mut gaps = Vec::new();
    let budgets = kubectl.list(Scope::All, "poddisruptionbudgets", &[]);
    let eviction = budgets::Eviction {
        budgets: or_gap(budgets, "disruption budgets", &mut gaps),
        evicted: drained.iter().flat_map(|(_, pods)| pods).collect(),
        has_other_node: others.any(|node| node.status.is_ready() && !node.spec.unschedulable),
    };

    let fleet = Fleet::find(kubectl, cli);
    let forecasts = side_by_side(&drained, fleet.parallel, |(node, pods)| {
        let mut forecast = Forecast::new(&node.metadata.name, pods.len(), gaps.clone());
        let health = explain::health_of(Some(node));
        forecast
            .obstacles
            .extend(of_node(&health).filter(|_| !pods.is_empty()));
        forecast.obstacles.extend(eviction.obstacles(pods));
        forecast.gaps.extend(eviction.gaps(pods));
        let missing = drivers::missing(kubectl, &node.metadata.name, pods);
        forecast.obstacles.extend(or_gap(
            missing,
            "whether each volume's driver is there",
            &mut forecast.gaps,
        ));
        let heard = verdicts::ask(&fleet, &health, pods, &mut forecast);
        for pod in pods {
            pods::add(
                pod,
                args.force,
                heard.get(&pod.metadata.uid).copied(),
                &mut forecast,
            );
        }
        forecast.finish()
    });
    let words = Vec::from_iter(forecasts.iter().map(ToString::to_string)).join("\n");
    output::result(
        cli.output,
        &json!({"schema": SCHEMA, "nodes": forecasts}),
        words,
    )?;
    Ok(Exit::blocked_if(
        forecasts.iter().any(|forecast| !forecast.will_finish),
    ))
}

fn of_node(health: &NodeHealth) -> Option<Obstacle> {
    match health {
        NodeHealth::Unreachable(evidence) => Some(Obstacle::blocks(
            Kind::Node,
            format!("the node is unreachable, and only its kubelet can end its pods: {evidence}"),
        )),
        NodeHealth::NotReady(evidence) => Some(Obstacle::note(
            Kind::Node,
            format!("the node is not ready: {evidence}"),
        )),
        NodeHealth::Fine | NodeHealth::Gone | NodeHealth::Unscheduled => None,
    }
}
