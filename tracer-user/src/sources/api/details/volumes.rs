//! The PersistentVolume and the claim behind a staged CSI volume.
//!
//! The API cannot select volumes by their handle. A VolumeAttachment has a name that can be
//! computed, and leads to the volume. Only for a volume without one are all volumes listed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::core::params::ListParams;
use sha2::{Digest, Sha256};
use tracer_core::model::Name;
use tracer_core::node::api_objects::{AttachmentSpec, Object, VolumeSpec};
use tracer_core::node::observation::{CsiVolume, PersistentVolume};

use super::few_at_once;
use crate::sources::api::error::ApiError;
use crate::sources::api::server::ApiServer;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const VOLUMES: &str = "/api/v1/persistentvolumes";
/// It bounds what one request costs the API server.
const PAGE: u32 = 500;

/// Each volume is looked up once while it is asked about, also if the API has no such volume.
#[derive(Clone, Default)]
pub struct VolumeCache(Arc<Mutex<Vec<Entry>>>);

type Entry = (CsiVolume, Option<PersistentVolume>);
type Volume = Object<VolumeSpec>;

fn is_behind(volume: &Volume, wanted: &CsiVolume) -> bool {
    volume.spec.csi.as_ref().is_some_and(|csi| {
        csi.driver == wanted.driver.as_str() && csi.volume_handle == wanted.handle.as_str()
    })
}

fn read(volume: &Volume, csi: &CsiVolume) -> PersistentVolume {
    let claim = volume.spec.claim_ref.as_ref();
    PersistentVolume {
        csi: csi.clone(),
        name: Name::new(&volume.metadata.name),
        claim: claim.map(|claim| Name::new(format!("{}/{}", claim.namespace, claim.name))),
    }
}

impl VolumeCache {
    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn found(&self) -> Vec<PersistentVolume> {
        let entries = self.entries();
        entries
            .iter()
            .filter_map(|(_, found)| found.clone())
            .collect()
    }

    fn unknown<'a>(&self, wanted: &'a [CsiVolume]) -> Vec<&'a CsiVolume> {
        let entries = self.entries();
        let is_unknown = |csi: &&CsiVolume| entries.iter().all(|(known, _)| known != *csi);
        wanted.iter().filter(is_unknown).collect()
    }

    /// Forgets the volumes that are no longer `wanted`. What it finds before a failure is kept.
    pub async fn look_up(&self, server: &ApiServer, wanted: &[CsiVolume]) -> Result<(), ApiError> {
        self.entries().retain(|(csi, _)| wanted.contains(csi));
        few_at_once(self.unknown(wanted).into_iter().map(|csi| async move {
            // The list finds what this does not, and reports a failure.
            if let Ok(Some(volume)) = attached(server, csi).await {
                self.entries().push((csi.clone(), Some(read(&volume, csi))));
            }
            Ok(())
        }))
        .await?;
        let unknown = self.unknown(wanted);
        if unknown.is_empty() {
            return Ok(());
        }
        let listed = list_matching(server, &unknown).await?;
        self.entries().extend(unknown.into_iter().map(|csi| {
            let mut matching = listed.iter().filter(|volume| is_behind(volume, csi));
            // Several volumes can share a handle, and then nothing says which one is staged.
            let only = matching.next().filter(|_| matching.next().is_none());
            (csi.clone(), only.map(|volume| read(volume, csi)))
        }));
        Ok(())
    }
}

async fn attached(server: &ApiServer, csi: &CsiVolume) -> Result<Option<Volume>, ApiError> {
    let name = attachment_name(csi, server.node());
    let attachment: Option<Object<AttachmentSpec>> = server.get(ATTACHMENTS, &name).await?;
    match attachment.and_then(|it| it.spec.source.persistent_volume_name) {
        Some(name) => server.get(VOLUMES, &name).await,
        None => Ok(None),
    }
}

fn attachment_name(csi: &CsiVolume, node: &Name) -> String {
    let parts = [&csi.handle, &csi.driver, node].map(Name::as_str);
    format!("csi-{:x}", Sha256::digest(parts.concat()))
}

async fn list_matching(server: &ApiServer, wanted: &[&CsiVolume]) -> Result<Vec<Volume>, ApiError> {
    let (mut params, mut matching) = (ListParams::default().limit(PAGE), Vec::new());
    loop {
        let keep = |volume: Volume| {
            if wanted.iter().any(|csi| is_behind(&volume, csi)) {
                matching.push(volume);
            }
        };
        let page = server.list(VOLUMES, &params, keep).await?;
        params.continue_token = page.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(matching);
        }
    }
}
