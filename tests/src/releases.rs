//! What each release offered to programs, as listings that every later one must still cover.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

/// Set to a version, it has the listings written from the program under test.
const STORE: &str = "PODHOLD_TEST_STORE";

fn all_releases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings")
}

/// The directory of each release.
pub fn releases() -> Vec<PathBuf> {
    let all = fs::read_dir(all_releases()).expect("tests/recordings");
    let releases: Vec<_> = all.map(|entry| entry.expect("a release").path()).collect();
    assert!(!releases.is_empty());
    releases
}

/// One line for each thing that a program can depend on.
#[derive(Default)]
pub struct Listing(BTreeSet<String>);

impl Listing {
    pub fn add(&mut self, line: impl Into<String>) {
        self.0.insert(line.into());
    }

    /// Adds the path and the type of every field in `value`.
    pub fn add_fields(&mut self, path: &str, value: &Value) {
        match value {
            Value::Null => self.add(path),
            Value::Bool(_) => self.add(format!("{path} boolean")),
            Value::Number(_) => self.add(format!("{path} number")),
            Value::String(_) => self.add(format!("{path} string")),
            Value::Array(items) => {
                self.add(format!("{path} list"));
                for item in items {
                    self.add_fields(&format!("{path}[]"), item);
                }
            }
            Value::Object(fields) => {
                self.add(format!("{path} object"));
                for (name, field) in fields {
                    self.add_fields(&format!("{path}.{name}"), field);
                }
            }
        }
    }

    /// Panics unless this has every line of each release's listing `name`.
    #[track_caller]
    pub fn assert_covers_every_release(&self, name: &str) {
        let file = format!("interface/{name}.txt");
        if let Some(version) = env::var_os(STORE) {
            let path = all_releases().join(version).join(&file);
            fs::create_dir_all(path.with_file_name("")).expect("make the directory");
            let text: String = self.0.iter().map(|line| format!("{line}\n")).collect();
            fs::write(path, text).expect("store the listing");
        }
        for path in releases().iter().map(|release| release.join(&file)) {
            let stored = fs::read_to_string(&path).expect("every release has every listing");
            let lost = Vec::from_iter(stored.lines().filter(|line| !self.covers(line)));
            assert!(
                !stored.is_empty() && lost.is_empty(),
                "these lines of {} no longer hold:\n{}",
                path.display(),
                lost.join("\n")
            );
        }
    }

    /// A field that was null may have any type.
    fn covers(&self, line: &str) -> bool {
        let types = ["", " boolean", " number", " string", " list", " object"];
        types.iter().any(|it| self.0.contains(&[line, it].concat()))
    }
}
