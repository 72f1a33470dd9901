//! Handles, which are how a process holds a file on Windows.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A handle's value in its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HandleValue(pub u64);

impl fmt::Display for HandleValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The rights that a handle was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessMask(pub u32);

impl AccessMask {
    const RIGHTS: [(u32, &str); 4] = [
        (0x1, "read"),
        (0x2 | 0x4, "write"),
        (0x20, "execute"),
        (0x1_0000, "delete"),
    ];

    /// Whether share modes apply to it. A handle for attributes alone is exempt.
    pub fn is_share_checked(self) -> bool {
        Self::RIGHTS.iter().any(|(bits, _)| self.0 & bits != 0)
    }
}

impl fmt::Display for AccessMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let granted = Self::RIGHTS.iter().filter(|(bits, _)| self.0 & bits != 0);
        match granted.map(|(_, name)| *name).collect::<Vec<_>>()[..] {
            [] => f.write_str("attributes"),
            ref names => f.write_str(&names.join("/")),
        }
    }
}
