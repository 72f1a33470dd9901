//! What a finding, or a link of its chain, rests on.

use super::open_enum::open_enum;

open_enum! {
    /// The evidence that a finding rests on.
    pub enum Basis {
        /// The call was traced.
        Observed,
        /// It follows from present state.
        Inferred,
        /// kubelet or the runtime wrote the error to its log.
        Logged,
    }
}
