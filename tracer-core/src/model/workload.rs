//! The workload that a pod belongs to: what stays the same from one rollout to the next.

use super::id::{Name, PodRef};

/// What the API server makes random suffixes and template hashes of. It has no vowels, so that
/// no word is taken for one ([source]).
///
/// [source]: https://github.com/kubernetes/apimachinery/blob/v0.32.0/pkg/util/rand/rand.go#L83
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

fn without_last(name: &str, is_suffix: impl Fn(&str) -> bool) -> Option<&str> {
    let (rest, last) = name.rsplit_once('-')?;
    (!rest.is_empty() && !last.is_empty() && is_suffix(last)).then_some(rest)
}

fn is_generated(word: &str) -> bool {
    word.chars().all(|letter| GENERATED.contains(letter))
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// A Deployment's ReplicaSet ends in its template's hash, and a CronJob's Job in its minute.
fn without_revision(name: &str) -> &str {
    let is_hash = |word: &str| (6..=10).contains(&word.len()) && is_generated(word);
    without_last(name, |word| {
        is_hash(word) || (word.len() >= 8 && is_number(word))
    })
    .unwrap_or(name)
}

/// `None` for a static pod, whose controller is its node.
pub fn workload_of_controller(kind: &Name, name: &Name) -> Option<Name> {
    match kind.as_str() {
        "Node" => None,
        "ReplicaSet" | "Job" => Some(Name::new(without_revision(name.as_str()))),
        _ => Some(name.clone()),
    }
}

impl PodRef {
    /// By its name alone, as Deployments, Jobs, DaemonSets and StatefulSets name their pods.
    pub fn likely_workload(&self) -> Option<Name> {
        let name = self.name.as_ref()?.as_str();
        let generated = without_last(name, |word| word.len() == 5 && is_generated(word));
        let ordinal = || without_last(name, is_number);
        Some(Name::new(
            generated
                .map(without_revision)
                .or_else(ordinal)
                .unwrap_or(name),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PodUid;

    #[test]
    fn a_pods_name_gives_the_same_workload_as_its_controller() {
        for (pod, kind, controller, workload) in [
            (
                "checkout-67fd4ccc9f-ck46c",
                "ReplicaSet",
                "checkout-67fd4ccc9f",
                "checkout",
            ),
            ("backup-29012345-x7k2p", "Job", "backup-29012345", "backup"),
            ("fluent-bit-x7k2p", "DaemonSet", "fluent-bit", "fluent-bit"),
            (
                "kafka-broker-12",
                "StatefulSet",
                "kafka-broker",
                "kafka-broker",
            ),
            ("my-redis", "Cache", "my-redis", "my-redis"),
        ] {
            let (uid, name) = (PodUid::unchecked(""), Some(Name::new(pod)));
            let pod = PodRef {
                uid,
                namespace: None,
                name,
                name_guessed: false,
            };
            assert_eq!(pod.likely_workload(), Some(Name::new(workload)));
            let of_controller = workload_of_controller(&Name::new(kind), &Name::new(controller));
            assert_eq!(of_controller, Some(Name::new(workload)));
        }
    }
}
