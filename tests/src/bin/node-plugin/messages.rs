//! The fields that the plugin needs of each message. A decoder passes over the others.
//!
//! The numbers are those of kubelet's [registration] and [DRA] APIs, and of [CSI].
//!
//! [registration]: https://github.com/kubernetes/kubernetes/blob/95f08499d652a6211121d8af35f470609217c730/staging/src/k8s.io/kubelet/pkg/apis/pluginregistration/v1/api.proto
//! [DRA]: https://github.com/kubernetes/kubernetes/blob/dfe72568e91dd8d3ab3e612ec758ba07d55b6ba1/staging/src/k8s.io/kubelet/pkg/apis/dra/v1/api.proto
//! [CSI]: https://github.com/container-storage-interface/spec/blob/988b75c91f0479363e9420b1810c8c55fa3afa11/csi.proto

use std::collections::HashMap;

use prost::Message;

#[derive(Message)]
pub struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    pub is_registered: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Message)]
pub struct NodeInfo {
    #[prost(string, tag = "1")]
    pub node_id: String,
}

#[derive(Message)]
pub struct NodeCapabilities {
    #[prost(message, repeated, tag = "1")]
    capabilities: Vec<Capability>,
}

#[derive(Message)]
struct Capability {
    #[prost(message, optional, tag = "1")]
    rpc: Option<Rpc>,
}

#[derive(Message)]
struct Rpc {
    #[prost(int32, tag = "1")]
    kind: i32,
}

impl NodeCapabilities {
    pub fn staging() -> Self {
        const STAGE_UNSTAGE_VOLUME: i32 = 1;
        let kind = STAGE_UNSTAGE_VOLUME;
        let rpc = Some(Rpc { kind });
        Self {
            capabilities: vec![Capability { rpc }],
        }
    }
}

/// The request of NodeStageVolume or NodePublishVolume.
#[derive(Message)]
pub struct MountRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "3")]
    pub staging_path: String,
    /// Bytes, because in NodeStageVolume this field is a message.
    #[prost(bytes = "vec", tag = "4")]
    pub target_path: Vec<u8>,
}

/// The request of NodeUnpublishVolume or NodeUnstageVolume.
#[derive(Message)]
pub struct UnmountRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub path: String,
}

#[derive(Message)]
pub struct ClaimsRequest {
    #[prost(message, repeated, tag = "1")]
    pub claims: Vec<Claim>,
}

#[derive(Message)]
pub struct Claim {
    #[prost(string, tag = "2")]
    pub uid: String,
}

/// The result for each claim, by its UID.
#[derive(Message)]
pub struct ClaimsResponse {
    #[prost(map = "string, message", tag = "1")]
    pub claims: HashMap<String, ClaimResult>,
}

/// Without an error, it also serves as the result of a preparation that yields no device.
#[derive(Clone, PartialEq, Message)]
pub struct ClaimResult {
    #[prost(string, tag = "1")]
    pub unprepare_error: String,
}
