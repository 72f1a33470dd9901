//! Where the programs under test are.

use std::env;
use std::path::PathBuf;

/// `$PODHOLD_TEST_BINARY`, or the `podhold` that was built beside this test.
pub fn podhold_binary() -> PathBuf {
    locate("PODHOLD_TEST_BINARY", "podhold")
}

/// `$PODHOLD_TEST_ACTOR`, or the `actor` that was built beside this test.
pub fn actor_binary() -> PathBuf {
    locate("PODHOLD_TEST_ACTOR", "actor")
}

/// `$PODHOLD_TEST_PLUGIN`, or the `kubectl-podhold` that was built beside this test.
pub fn plugin_binary() -> PathBuf {
    locate("PODHOLD_TEST_PLUGIN", "kubectl-podhold")
}

fn locate(variable: &str, name: &str) -> PathBuf {
    let path = env::var_os(variable).map_or_else(|| profile_directory().join(name), PathBuf::from);
    // Absolute, because tests change their working directory.
    path.canonicalize().unwrap_or_else(|error| {
        panic!(
            "{}: {error}; build it with `cargo build --workspace`, or set {variable}",
            path.display()
        )
    })
}

/// Cargo puts a test in `<profile>/deps/` and programs in `<profile>/`.
fn profile_directory() -> PathBuf {
    let mut path = env::current_exe().expect("the test's own path");
    path.pop();
    path.pop();
    path
}
