//! The one walk: from each of a pod's gates, along the providers' edges, to the end of each trail.

mod dead_end;
mod finding;
mod links;
mod policy;
mod status;

use strum::IntoEnumIterator;
use tracer_core::model::{Debounce, Effect, Finding, Gate};

pub use self::status::{in_order, state, status};
use super::facts::PodFacts;
use super::graph::{Chain, Edge, Node, Pace, Rank, Target, Wait};
use super::providers::{self, Request};
use super::thresholds::MAX_CHAIN;

/// What has to be read before these pods can be walked.
pub fn request<'a>(pods: impl Iterator<Item = PodFacts<'a>>) -> Request {
    let mut request = Request::default();
    for pod in pods {
        providers::of(pod.node).for_each(|provider| (provider.needs)(&pod, &mut request));
    }
    request
}

pub fn findings(pod: &PodFacts) -> Vec<Finding> {
    let from_gate = |gate| {
        let trails = trails(pod, Node::Gate(gate), &mut Vec::new());
        trails.into_iter().map(move |edges| Chain { gate, edges })
    };
    let chains = strongest(pod, Gate::iter().flat_map(from_gate).collect());
    let mut judged = policy::judge(pod, chains);
    judged.extend(dead_end::of(pod, &judged).map(|chain| (policy::effect_of_silence(pod), chain)));
    finding::all(pod, judged)
}

/// What can be said of a pod while its findings have yet to be confirmed.
pub fn findings_in_doubt(pod: &PodFacts) -> Vec<Finding> {
    let doubt = dead_end::in_doubt(pod).map(|chain| (Effect::Delays, chain));
    finding::all(pod, Vec::from_iter(doubt))
}

/// Each trail that begins at `from`. `path` has the nodes before it.
fn trails<'a>(pod: &PodFacts<'a>, from: Node<'a>, path: &mut Vec<Node<'a>>) -> Vec<Vec<Edge<'a>>> {
    let edges = providers::of(pod.node).flat_map(|provider| provider.edges(pod, &from));
    let edges = Vec::from_iter(edges);
    path.push(from);
    let trails = edges
        .into_iter()
        .filter_map(|edge| follow(pod, edge, path))
        .collect();
    path.pop();
    trails
}

/// An ordinary wait counts only for what is behind it. Any other goes on only to what is stuck,
/// since the blame stays where it is while that moves.
fn follow<'a>(
    pod: &PodFacts<'a>,
    mut edge: Edge<'a>,
    path: &mut Vec<Node<'a>>,
) -> Option<Vec<Edge<'a>>> {
    let next = match (&edge.to, edge.pace) {
        (_, Pace::Moves | Pace::Leaks) => None,
        (Target::Known(_, node), _) => node.clone().filter(|_| path.len() < MAX_CHAIN),
        _ => None,
    };
    let is_cycle = next
        .as_ref()
        .is_some_and(|next| path.iter().any(|it| it.is_same(next)));
    let rest = next
        .filter(|_| !is_cycle)
        .and_then(|next| best(pod, trails(pod, next, path)));
    let is_ordinary = matches!(edge.pace, Pace::Ordinary);
    match rest {
        Some(rest) if is_ordinary || is_stuck(pod, &rest) => {
            return Some([edge].into_iter().chain(rest).collect());
        }
        // The next scan tells whether that stands still.
        Some(rest) if matches!(rest[0].pace, Pace::Asleep(_)) => {
            edge.debounce = Some(Debounce::Transient)
        }
        _ => {}
    }
    (!is_ordinary).then(|| vec![edge])
}

fn is_stuck(pod: &PodFacts, trail: &[Edge]) -> bool {
    trail
        .last()
        .is_some_and(|end| policy::is_stuck(pod, end.pace))
}

/// The first that is stuck and gets furthest.
fn best<'a>(pod: &PodFacts, trails: Vec<Vec<Edge<'a>>>) -> Option<Vec<Edge<'a>>> {
    let is_named = |trail: &[Edge]| trail.last().is_some_and(|end| end.target().is_some());
    let worth = |trail: &Vec<Edge>| (is_stuck(pod, trail), is_named(trail));
    trails.into_iter().rev().max_by_key(worth)
}

/// Leaves out each chain that another accounts for.
fn strongest<'a>(pod: &PodFacts, chains: Vec<Chain<'a>>) -> Vec<Chain<'a>> {
    // The pod's processes mostly wait for each other, or for the same thing.
    let is_exit = |it: &Chain| matches!(it.first().wait, Wait::Exit);
    let (exits, mut chains): (Vec<_>, Vec<_>) = chains.into_iter().partition(is_exit);
    let gate = exits.first().map(|chain| chain.gate);
    let exit = best(pod, exits.into_iter().map(|chain| chain.edges).collect());
    chains.extend(gate.zip(exit).map(|(gate, edges)| Chain { gate, edges }));

    let is_needed = |chain: &Chain| !chains.iter().any(|it| accounts_for(it, chain));
    let mut is_kept = Vec::from_iter(chains.iter().map(is_needed)).into_iter();
    chains.retain(|_| is_kept.next() == Some(true));
    chains
}

/// Whether both are about the same work, and `one` shows more of why that is not done.
fn accounts_for(one: &Chain, other: &Chain) -> bool {
    let position = |chain: &Chain| chain.gate.min(chain.shut_gate());
    let is_same_work = match (&one.first().part, &other.first().part) {
        (Some(own), Some(theirs)) => own == theirs,
        _ => true,
    };
    let is_stronger = match (one.rank(), other.rank()) {
        // Whoever is at work at an earlier gate has not got to the later one.
        (Some(Rank::AtWork), Some(Rank::AtWork)) => position(one) < position(other),
        // Whoever waits in the pod's own hung mount is one more victim of it.
        _ if has_same_end(one, other) && has_victim(other) && !has_victim(one) => true,
        (Some(own), Some(theirs)) => own > theirs && position(one) <= position(other),
        _ => false,
    };
    is_stronger && is_same_work && !matches!(one.last().pace, Pace::Leaks | Pace::Threatens)
}

fn has_same_end(one: &Chain, other: &Chain) -> bool {
    let ends = one.end().zip(other.end());
    ends.is_some_and(|(own, theirs)| links::is_same(own, theirs))
}

fn has_victim(chain: &Chain) -> bool {
    let is_asleep = |it: &Edge| matches!(it.wait, Wait::InKernel(_));
    !matches!(chain.first().wait, Wait::Exit) && chain.edges.iter().any(is_asleep)
}
