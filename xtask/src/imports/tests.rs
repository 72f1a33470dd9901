use std::fs;
use std::path::Path;

/// The first line of each fault of a crate whose one file is `source`.
fn faults(source: &str) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("lib.rs"), source).unwrap();
    let faults = super::faults(dir.path(), Path::new("lib.rs"), &["low", "high"]).unwrap();
    let first_line = |fault: &String| fault.lines().next().unwrap().to_owned();
    faults.iter().map(first_line).collect()
}

#[test]
fn a_cycle_is_found_however_the_import_is_written() {
    for import in [
        "use crate::a::A;",
        "use super::a::{self, A};",
        "use crate::{a::A as Other};",
        "use crate::a::*;",
        "use crate::Exported;",
        "fn f() { println!(\"{}\", crate::a::A); }",
        "mod inner { fn f(_: super::super::a::A) {} }",
    ] {
        let source = format!(
            "pub use a::A as Exported;
             mod a {{ use crate::b::B; pub struct A; }}
             mod b {{ {import} pub struct B; }}"
        );
        assert_eq!(faults(&source), ["import cycle: a -> b -> a"], "{import}");
    }
}

#[test]
fn a_longer_cycle_is_found_at_any_level_and_through_a_glob() {
    let source = "mod top {
        pub use self::a::*;
        mod a { use super::b::B; pub struct A; }
        mod b { use super::c::C; }
        mod c { use super::A; }
    }";
    let expected = "import cycle: top::a -> top::b -> top::c -> top::a";
    assert_eq!(faults(source), [expected]);
}

#[test]
fn parents_and_tests_make_no_cycle() {
    let source = "
        pub struct Shared;
        mod a { use crate::{Shared, b::B}; use std::a::A; }
        mod b { #[cfg(test)] mod tests { use crate::a::A; } #[cfg(test)] use crate::a; }";
    assert_eq!(faults(source), [""; 0]);
}

#[test]
fn a_layer_imports_only_earlier_ones() {
    assert_eq!(
        faults("mod low {} mod high { use crate::low::L; }"),
        [""; 0]
    );
    assert_eq!(
        faults("mod low { use crate::high::H; } mod high {}"),
        ["low imports the later layer high: lib.rs uses crate::high::H"]
    );
}
