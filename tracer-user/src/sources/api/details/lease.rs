//! The Lease by which kubelet shows that it reaches the API server.

use jiff::Timestamp;
use serde::Deserialize;
use tracer_core::node::api_objects::seconds;
use tracer_core::node::observation::NodeLease;

use crate::sources::api::error::ApiError;
use crate::sources::api::server::ApiServer;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

#[derive(Deserialize)]
struct Lease {
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    renew_time: Option<Timestamp>,
    lease_duration_seconds: Option<i64>,
}

/// `None` if the node has no Lease, or has never renewed it.
pub async fn read(server: &ApiServer) -> Result<Option<NodeLease>, ApiError> {
    // Taken before the request, so that a slow answer does not make the Lease look older.
    let read = Timestamp::now();
    let lease: Option<Lease> = server.get(LEASES, server.node().as_str()).await?;
    Ok(lease.and_then(|lease| {
        let spec = lease.spec?;
        Some(NodeLease {
            renewed: spec.renew_time?,
            read,
            duration: seconds(spec.lease_duration_seconds?),
        })
    }))
}
