//! Paths, cgroups and mounts, through the public interface. Property tests have a fixed seed.

mod cgroups;
mod mounts;
mod paths;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` turn these tests into a fuzzer.
fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

/// Pieces of a format in any order, between bytes of any kind.
fn jumble(pieces: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        8 => prop::sample::select(pieces).prop_map(Vec::from),
        1 => prop::collection::vec(any::<u8>(), 0..4),
    ];
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}
