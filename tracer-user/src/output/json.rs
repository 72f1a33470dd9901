//! JSON that is safe on a terminal as well.

use std::io::{self, Write};

use serde::Serialize;
use tracer_core::model::text;

/// One value on one line.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string(value)?)
}

pub fn write_document(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string_pretty(value)?)
}

fn write_escaped(out: &mut impl Write, json: &str) -> io::Result<()> {
    writeln!(out, "{}", text::printable_json(json))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hazards_are_escaped_and_read_back_the_same() {
        let name = "é\x1b[2J\x7f\u{9b}31m\u{202e}\\\n";
        let mut line = Vec::new();
        write_line(&mut line, &name).unwrap();
        let line = String::from_utf8(line).unwrap();
        assert!(!line.trim_end().contains(text::is_hazard), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), name);
    }
}
