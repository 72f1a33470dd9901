//! Whether the sources besides the kernel can be reached.

use super::Engine;
use crate::model::Gap;

/// A source without which podhold still works, and says less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum OptionalSource {
    ApiServer,
    Runtime,
    Logs,
}

impl OptionalSource {
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::Runtime, Self::Logs];
}

impl Engine {
    /// Why a source cannot be reached, as of the latest scan.
    pub fn gap_of(&self, source: OptionalSource) -> Option<Gap> {
        let is_of_runtime =
            |gap: &Gap| matches!(gap, Gap::RuntimeNotFound | Gap::RuntimeFailed { .. });
        match source {
            OptionalSource::ApiServer => self.node.api.gap(),
            OptionalSource::Runtime => self.node.gaps().into_iter().find(is_of_runtime),
            OptionalSource::Logs => self.node.logs.gaps.first().cloned(),
        }
    }
}
