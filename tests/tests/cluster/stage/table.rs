//! The table in `docs/staged-faults.md`. Each test checks its own rows, or writes them.

use std::env;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::process::Command;

use podhold_tests::run;
use tracer_core::model::Gate;

use super::harness::test_name;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/staged-faults.md");
/// With this set, a test writes its rows instead of checking them.
const UPDATE: &str = "PODHOLD_TEST_UPDATE_TABLE";
const RULE: &str = "|---|---|---|---|---|---|---|---|\n";
pub const NOTHING: &str = "none";

pub struct Row {
    pub fault: String,
    pub gate: String,
    pub cause: String,
    pub culprit: String,
    pub exit: i32,
    pub step: String,
    pub result: String,
}

impl Row {
    fn render(&self, test: &str) -> String {
        let Self {
            fault,
            gate,
            cause,
            culprit,
            exit,
            step,
            result,
        } = self;
        format!(
            "| {fault} | {gate} | {cause} | {culprit} | {exit} | {step} | {result} | `{test}` |"
        )
    }
}

/// The text above the rows, the rows, and the text below them.
fn split(page: &str) -> (&str, Vec<&str>, &str) {
    let (above, rest) = page.split_at(page.find(RULE).expect("the table") + RULE.len());
    let rows = Vec::from_iter(rest.lines().take_while(|line| line.starts_with('|')));
    let length: usize = rows.iter().map(|row| row.len() + 1).sum();
    (above, rows, &rest[length..])
}

fn cell(row: &str, column: usize) -> &str {
    let cell = row.split('|').nth(column + 1).expect("a whole row");
    cell.trim().trim_matches('`')
}

fn test_of(row: &str) -> &str {
    cell(row, 7)
}

/// By gate, in the order in which a pod passes them.
fn sort(rows: &mut [&str]) {
    rows.sort_by_key(|row| {
        let gate = Some(cell(row, 1)).filter(|gate| *gate != NOTHING);
        let gate = gate.map(|gate| serde_json::from_value::<Gate>(gate.into()).unwrap());
        (gate.is_none(), gate, test_of(row), *row)
    });
}

/// Panics unless the table has exactly these rows for the running test.
#[track_caller]
pub fn assert_lists(rows: &[Row]) {
    let test = test_name();
    let rendered = Vec::from_iter(rows.iter().map(|row| row.render(&test)));
    let mut own = Vec::from_iter(rendered.iter().map(String::as_str));
    sort(&mut own);

    let is_updating = env::var_os(UPDATE).is_some();
    let mut file = File::options()
        .read(true)
        .write(is_updating)
        .open(PAGE)
        .unwrap();
    file.lock().unwrap();
    let mut page = String::new();
    file.read_to_string(&mut page).unwrap();
    let (above, listed, below) = split(&page);
    let (listed, mut others): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|row| test_of(row) == test);
    if is_updating {
        others.extend(own);
        sort(&mut others);
        file.set_len(0).unwrap();
        file.rewind().unwrap();
        write!(file, "{above}{}\n{below}", others.join("\n")).unwrap();
    } else {
        assert_eq!(
            listed, own,
            "docs/staged-faults.md is stale: run this test with {UPDATE}=1"
        );
    }
}

#[test]
fn every_row_is_of_a_test_that_exists() {
    let tests = run(Command::new(env::current_exe().unwrap()).arg("--list"))
        .exits(0)
        .stdout;
    let file = File::open(PAGE).unwrap();
    file.lock_shared().unwrap();
    let page = fs::read_to_string(PAGE).unwrap();
    let (_, rows, _) = split(&page);
    assert!(!rows.is_empty());
    for row in rows {
        let listing = format!("{}: test", test_of(row));
        assert!(
            tests.lines().any(|line| line == listing),
            "remove the row {row}"
        );
    }
}
