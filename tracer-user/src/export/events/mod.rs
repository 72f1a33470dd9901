//! Warning Events on stuck pods, so that `kubectl describe pod` names the cause.
//!
//! A pod has one Event for each cause that blocks it. The Event is renewed while the cause
//! stands, since the API server forgets an Event after an hour.

mod message;
mod notices;
mod poster;

pub use self::message::Detail;
pub use self::poster::{Counters, Events};
