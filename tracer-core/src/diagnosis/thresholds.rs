//! Every threshold of the diagnosis, each with its reason or its source.

use std::time::Duration;

/// How long a cold start waits before it confirms a state that is often over in a moment. It
/// is half of the second in which `why` should answer.
pub const COLD_DEBOUNCE: Duration = Duration::from_millis(500);

/// When a cold start scans again. The margin keeps the two scans [`COLD_DEBOUNCE`] apart.
pub const SECOND_SCAN_AFTER: Duration = COLD_DEBOUNCE.saturating_add(Duration::from_millis(10));
