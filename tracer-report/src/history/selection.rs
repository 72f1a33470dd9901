//! The part of a history that the operator asks for.

use jiff::Timestamp;
use tracer_core::model::record::Record;
use tracer_core::model::{Name, PodRef};

/// Which records are wanted.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A UID, a UID prefix, NAME or NAMESPACE/NAME. A name stands for every pod that has had it.
    pub pod: Option<String>,
    pub since: Option<Timestamp>,
}

impl Selection {
    pub fn takes(&self, record: &Record) -> bool {
        let is_pod = |wanted: &String| record.pod.as_ref().is_some_and(|pod| is_named(pod, wanted));
        self.since.is_none_or(|since| record.time >= since) && self.pod.as_ref().is_none_or(is_pod)
    }
}

fn is_named(pod: &PodRef, wanted: &str) -> bool {
    /// A shorter prefix could be a name, such as `db`.
    const SHORTEST_PREFIX: usize = 4;
    let is = |own: &Option<Name>, wanted| own.as_ref().is_some_and(|own| own.as_str() == wanted);
    match wanted.split_once('/') {
        Some((namespace, name)) => is(&pod.namespace, namespace) && is(&pod.name, name),
        None => {
            is(&pod.name, wanted)
                || (wanted.len() >= SHORTEST_PREFIX && pod.uid.as_str().starts_with(wanted))
        }
    }
}
