//! Finding the pod that the operator means.

use super::id::{PodRef, PodUid};
use super::text;

#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error(
        "no pod \"{0}\" on this node; give a UID, a unique UID prefix, NAME or NAMESPACE/NAME. \
         `podhold holders` lists the node's pods, and --kubeconfig adds names that the node has lost"
    )]
    Unknown(String),
    #[error("\"{selector}\" is ambiguous; give the UID of one of these pods:{}", list(.matches))]
    Ambiguous {
        selector: String,
        matches: Vec<PodRef>,
    },
}

fn list(pods: &[PodRef]) -> String {
    pods.iter()
        .map(|pod| format!("\n  {}  {pod}", pod.uid))
        .collect()
}

/// A pod, with the UID of its mirror pod if it is static.
pub struct Candidate {
    pub pod: PodRef,
    pub mirror_uid: Option<PodUid>,
}

/// A whole UID comes before a name, and a name before a prefix.
pub fn select(selector: &str, candidates: &[Candidate]) -> Result<PodUid, SelectError> {
    let (namespace, name) = match selector.split_once('/') {
        Some((namespace, name)) => (Some(namespace), name),
        None => (None, selector),
    };
    let is_named = |pod: &PodRef| {
        let namespaces = namespace.zip(pod.namespace.as_ref());
        pod.name.as_ref().is_some_and(|own| own.as_str() == name)
            && namespaces.is_none_or(|(wanted, own)| own.as_str() == wanted)
    };
    let rank = |Candidate { pod, mirror_uid }: &Candidate| {
        let uids = || {
            std::iter::once(&pod.uid)
                .chain(mirror_uid)
                .map(PodUid::as_str)
        };
        let tests = [
            uids().any(|uid| uid == selector),
            is_named(pod),
            !selector.is_empty() && uids().any(|uid| uid.starts_with(selector)),
        ];
        tests.iter().position(|passed| *passed)
    };
    let selector = text::printable(selector).into_owned();
    let Some(best) = candidates.iter().filter_map(rank).min() else {
        return Err(SelectError::Unknown(selector));
    };
    let best = candidates
        .iter()
        .filter(|candidate| rank(candidate) == Some(best));
    let matches: Vec<PodRef> = best.map(|candidate| candidate.pod.clone()).collect();
    match &matches[..] {
        [only] => Ok(only.uid.clone()),
        _ => Err(SelectError::Ambiguous { selector, matches }),
    }
}
