//! Reading the API server's JSON in bounded memory.
//!
//! Whoever may create a pod decides how large it is: up to 1.5 MB in etcd, and several times that
//! as JSON. So the [`Splitter`] holds one object at a time, and the functions in [`bounded`] keep
//! only a part of each field that can be large.

pub mod bounded;
mod splitter;

pub use self::splitter::{Framing, Splitter, TooLarge};
