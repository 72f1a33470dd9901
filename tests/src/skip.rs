//! Skipping a test that this machine cannot run, without hiding it.

use std::io::{self, Write};
use std::{env, thread};

/// Leaves the test, saying why. With `CI=true` the test fails instead.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {{
        $crate::report_skip(&format!($($reason)+));
        return Default::default();
    }};
}

/// What [`skip!`] does before it returns.
#[track_caller]
pub fn report_skip(reason: &str) {
    assert!(
        !env::var("CI").is_ok_and(|value| value == "true"),
        "cannot run, and CI allows no skipping: {reason}"
    );
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    // The harness would swallow `eprintln!` from a test that passes.
    writeln!(io::stderr(), "SKIPPED {test}: {reason}").expect("write to standard error");
}
