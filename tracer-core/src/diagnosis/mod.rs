//! From what is known of a pod to its findings. Nothing here keeps state or reads a clock.

pub(crate) mod bystanders;
pub(crate) mod case;
pub(crate) mod history;
pub mod logged;
pub(crate) mod rules;
pub mod thresholds;

/// Whether podhold gives one answer now, or watches and can afford to debounce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Mode {
    /// One answer is wanted, now.
    Once,
    /// It watches, and a healthy teardown must pass without a finding.
    Live,
}
