//! What the API server has said of this node's pods.

use std::collections::BTreeMap;

use crate::model::{Gap, PodUid};
use crate::node::observation::{ApiEvent, ApiPod};

#[derive(Default)]
pub struct PodObjects {
    /// The latest list, with the changes since. It outlasts an outage.
    listed: Option<BTreeMap<PodUid, ApiPod>>,
    /// Why the API server cannot be reached now.
    failure: Option<String>,
}

impl PodObjects {
    pub fn apply(&mut self, event: ApiEvent) {
        match (event, &mut self.listed) {
            (ApiEvent::Failed(reason), _) => self.failure = Some(reason),
            (ApiEvent::Listed(pods), listed) => {
                *listed = Some(pods.into_iter().map(|pod| (pod.uid.clone(), pod)).collect());
                self.failure = None;
            }
            (ApiEvent::Changed(pod), Some(listed)) => _ = listed.insert(pod.uid.clone(), pod),
            (ApiEvent::Removed(pod), Some(listed)) => _ = listed.remove(&pod.uid),
            (_, None) => {}
        }
    }

    /// Every pod of the node, if the API server can be reached.
    pub fn pods(&self) -> Option<&BTreeMap<PodUid, ApiPod>> {
        self.listed.as_ref().filter(|_| self.failure.is_none())
    }

    /// During an outage only the pods that were ending are known, since that cannot be undone.
    pub fn known_pods(&self) -> impl Iterator<Item = &ApiPod> {
        let pods = self.listed.iter().flat_map(BTreeMap::values);
        pods.filter(|pod| self.still_holds(pod))
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&ApiPod> {
        self.listed
            .as_ref()?
            .get(uid)
            .filter(|pod| self.still_holds(pod))
    }

    fn still_holds(&self, pod: &ApiPod) -> bool {
        self.failure.is_none() || pod.reason().is_some()
    }

    pub fn gap(&self) -> Option<Gap> {
        match &self.failure {
            Some(reason) => Some(Gap::ApiFailed(reason.clone())),
            None => self.listed.is_none().then_some(Gap::ApiNotAsked),
        }
    }
}
