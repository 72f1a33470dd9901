//! JSON that is safe on a terminal as well.

use std::io::{self, Write};

use serde::Serialize;
use tracer_core::text;

/// One value on one line.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string(value)?)
}

pub fn write_document(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string_pretty(value)?)
}

/// JSON escapes only the C0 controls. The other hazards can occur in strings alone.
fn write_escaped(out: &mut impl Write, json: &str) -> io::Result<()> {
    let mut written = 0;
    let is_unescaped = |character| character > '\x1f' && text::is_hazard(character);
    for (at, hazard) in json.char_indices().filter(|(_, it)| is_unescaped(*it)) {
        write!(out, "{}\\u{:04x}", &json[written..at], u32::from(hazard))?;
        written = at + hazard.len_utf8();
    }
    writeln!(out, "{}", &json[written..])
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
