//! Answers on standard output. A node's words are not trusted with the terminal.

use std::io::{self, Write};

use serde_json::{Value, json};
use tracer_core::model::record::SCHEMA;
use tracer_core::model::text;

use crate::cli::Format;

pub struct Answer {
    pub body: Body,
    pub is_blocked: bool,
}

pub enum Body {
    /// With colours.
    Text(String),
    /// As `podhold why -o json` writes it.
    Json(Value),
}

pub fn write(answers: &[Answer], format: Format) -> io::Result<()> {
    let (mut texts, mut pods, mut gaps, mut lost) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for answer in answers {
        match &answer.body {
            Body::Text(text) => texts.push(harmless(text)),
            Body::Json(report) => {
                let list = |name| {
                    report
                        .get(name)
                        .and_then(Value::as_array)
                        .into_iter()
                        .flatten()
                };
                pods.extend(list("pods"));
                for gap in list("gaps") {
                    if !gaps.contains(&gap) {
                        gaps.push(gap);
                    }
                }
                lost = lost.max(report["lost_events"].as_u64().unwrap_or(0));
            }
        }
    }
    match format {
        Format::Text => anstream::stdout().write_all(texts.join("\n").as_bytes()),
        Format::Json => {
            let report = json!({"schema": SCHEMA, "lost_events": lost, "gaps": gaps, "pods": pods});
            writeln!(
                io::stdout(),
                "{}",
                text::printable_json(&format!("{report:#}"))
            )
        }
    }
}

/// Keeps line ends and podhold's own colours, and escapes all else that a terminal acts on.
fn harmless(text: &str) -> String {
    const STYLES: [&str; 7] = ["[0m", "[1m", "[2m", "[31m", "[32m", "[33m", "[36m"];
    let mut safe = String::new();
    for line in text.lines() {
        for (index, part) in line.split('\x1b').enumerate() {
            if index > 0 {
                let is_style = STYLES.iter().any(|style| part.starts_with(style));
                safe += if is_style { "\x1b" } else { "\\x1b" };
            }
            safe += &text::printable(part);
        }
        safe.push('\n');
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colours_and_line_ends_reach_the_terminal() {
        let coloured = "\x1b[1m\x1b[31mstuck\x1b[0m\n  é\n";
        assert_eq!(harmless(coloured), coloured);
        assert_eq!(
            harmless("\x1b[2J\x1b]52;c;eA==\x07\x1b[8m\ra\u{9b}\x1b"),
            "\\x1b[2J\\x1b]52;c;eA==\\x07\\x1b[8m\\x0da\\u{9b}\\x1b\n"
        );
    }
}
