//! Which pod the operator means.

use anyhow::Result;
use tracer_core::model::{PodRef, PodUid, SelectError};
use tracer_diagnosis::Engine;
use tracer_report::history::History;

/// One pod, or several that have had the same name in the same namespace.
pub struct Subject {
    /// The oldest first.
    pub pods: Vec<PodRef>,
    /// Those of them that the node still has.
    present: Vec<PodUid>,
}

impl Subject {
    /// `history` has been read for the same selector.
    pub fn select(selector: &str, engine: &Engine, history: Option<&History>) -> Result<Self> {
        let present = match engine.select(selector) {
            Ok(uid) => vec![engine.pod_ref(&uid)],
            Err(SelectError::Ambiguous { matches, .. }) => matches,
            Err(unknown) if history.is_none_or(History::is_empty) => return Err(unknown.into()),
            Err(_) => Vec::new(),
        };
        let mut pods = Vec::new();
        for past in history.into_iter().flat_map(History::pods) {
            pods.push(past?.pod);
        }
        for pod in &present {
            match pods.iter_mut().find(|past| past.uid == pod.uid) {
                Some(past) if pod.exact().is_some() => *past = pod.clone(),
                Some(_) => {}
                None => pods.push(pod.clone()),
            }
        }
        // A name can also be the start of another pod's UID.
        let has_name = |pod: &PodRef| pod.name.as_ref().is_some_and(|it| it.as_str() == selector);
        if pods.iter().any(has_name) {
            pods.retain(has_name);
        }
        let is_one_name = pods.windows(2).all(|pair| {
            let [first, second] = [&pair[0], &pair[1]].map(PodRef::exact);
            pair[0].uid == pair[1].uid || (first.is_some() && first == second)
        });
        if !is_one_name {
            let (selector, matches) = (selector.to_owned(), pods);
            return Err(SelectError::Ambiguous { selector, matches }.into());
        }
        let present = present.into_iter().map(|pod| pod.uid);
        let present = Vec::from_iter(present.filter(|uid| pods.iter().any(|it| it.uid == *uid)));
        Ok(Self { pods, present })
    }

    /// With more than one, a scan has to cover all that are being torn down.
    pub fn only_present(&self) -> Option<PodUid> {
        self.present
            .first()
            .filter(|_| self.present.len() == 1)
            .cloned()
    }

    pub fn has(&self, uid: &PodUid) -> bool {
        self.pods.iter().any(|pod| pod.uid == *uid)
    }
}
