//! Keeps a pod that poses as a mirror pod from taking another pod's place.
//!
//! Whoever can create a pod can write both the mirror annotation and the owner reference.

use std::collections::HashSet;

use tracer_core::model::PodUid;
use tracer_core::node::observation::ApiPod;

/// The UIDs of this node's pods that are not mirrors. No static pod has one of them.
#[derive(Default)]
pub struct OrdinaryUids(HashSet<PodUid>);

impl OrdinaryUids {
    pub fn of(pods: &[ApiPod]) -> Self {
        let ordinary = pods.iter().filter(|pod| pod.mirror_uid.is_none());
        Self(ordinary.map(|pod| pod.uid.clone()).collect())
    }

    /// Returns the pod under the UID that it may go by.
    pub fn add(&mut self, pod: ApiPod) -> ApiPod {
        let pod = self.unmasked(pod);
        if pod.mirror_uid.is_none() {
            self.0.insert(pod.uid.clone());
        }
        pod
    }

    /// Returns the pod under the UID that it went by.
    pub fn remove(&mut self, pod: ApiPod) -> ApiPod {
        let pod = self.unmasked(pod);
        self.0.remove(&pod.uid);
        pod
    }

    /// A pod that has been unmasked stays so, also once the pod that it posed as has gone.
    fn unmasked(&self, mut pod: ApiPod) -> ApiPod {
        let is_posing = |own: &mut PodUid| self.0.contains(&pod.uid) || self.0.contains(own);
        if let Some(own) = pod.mirror_uid.take_if(is_posing) {
            pod.uid = own;
        }
        pod
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sources::api::pod_object::tests::{mirror, read};

    #[test]
    fn a_mirror_of_an_ordinary_pod_goes_by_its_own_uid() {
        let victim = read(json!({"metadata": {"uid": "victim"}}));
        let impostor = || read(mirror("impostor", "victim"));
        let mut uids = OrdinaryUids::of(&[impostor(), victim.clone()]);
        assert_eq!(uids.add(impostor()).uid.as_str(), "impostor");
        assert_eq!(
            uids.add(read(mirror("real", "static"))).uid.as_str(),
            "static"
        );
        uids.remove(victim);
        assert_eq!(uids.remove(impostor()).uid.as_str(), "impostor");
    }
}
