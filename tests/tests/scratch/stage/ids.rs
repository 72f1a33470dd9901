//! Identifiers that no other test has, since cgroups and processes are visible to all of them.

use std::hash::{BuildHasher, RandomState};

pub fn random_hex(digits: usize) -> String {
    let random = RandomState::new();
    (0..digits)
        .map(|place| format!("{:x}", random.hash_one(place) % 16))
        .collect()
}

pub fn random_uid() -> String {
    [8, 4, 4, 4, 12].map(random_hex).join("-")
}
