//! All that the routes serve.

use std::sync::Arc;

use tracer_core::model::{Name, NodePath};

use super::health::Health;
use crate::daemon::feed::Feed;
use crate::daemon::questions::Asker;
use crate::export::metrics::Metrics;
use crate::sources::ApiServer;

pub struct DaemonState {
    pub node: Name,
    pub kubelet_root: NodePath,
    pub state_dir: std::path::PathBuf,
    pub api: Option<ApiServer>,
    pub feed: Feed,
    pub metrics: Arc<Metrics>,
    pub asker: Asker,
    pub health: Health,
}
