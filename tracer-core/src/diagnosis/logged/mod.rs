//! Findings from what kubelet and the runtime logged, and the verdict that logs alone support.

mod failure;
mod kernel;
mod offline;
mod standstill;
mod story;
#[cfg(test)]
mod tests;

pub(crate) use self::failure::finding;
pub use self::offline::verdicts;
