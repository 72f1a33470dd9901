//! Answers on standard output.

use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{Report, Verdict, text};
use tracer_core::wording::Verdicts;

use crate::cli::Format;

/// In both forms. The text is always worded here, so no node is trusted with the terminal.
pub struct Answer {
    pub text: String,
    /// Its pods stay JSON, so that they keep the fields of a daemon that is newer than this plugin.
    pub document: Report<Value>,
    pub is_blocked: bool,
}

impl Answer {
    pub fn of(report: &Report<Verdict>) -> Result<Self> {
        Ok(Self {
            text: Verdicts(report, Timestamp::now()).to_string(),
            document: Report::deserialize(json!(report))?,
            is_blocked: report.is_blocked(),
        })
    }
}

/// A report on no pod.
pub fn empty<Pod>() -> Report<Pod> {
    Report {
        schema: SCHEMA,
        lost_events: 0,
        pods_on_node: 0,
        gaps: Vec::new(),
        notes: Vec::new(),
        pods: Vec::new(),
        node_findings: Vec::new(),
        node_holders: Vec::new(),
    }
}

pub fn write(answers: &[Answer], format: Format) -> io::Result<()> {
    match format {
        Format::Text => {
            let texts: Vec<&str> = answers.iter().map(|answer| &*answer.text).collect();
            anstream::stdout().write_all(texts.join("\n").as_bytes())
        }
        Format::Json => {
            let json = format!("{:#}", merged(answers));
            writeln!(io::stdout(), "{}", text::printable_json(&json))
        }
    }
}

/// A node that is asked about several pods says the same of itself each time.
fn merged(answers: &[Answer]) -> Value {
    let mut all = empty();
    for Answer { document, .. } in answers {
        all.lost_events = all.lost_events.max(document.lost_events);
        all.pods.extend(&document.pods);
        add_new(&mut all.gaps, &document.gaps, PartialEq::eq);
        add_new(&mut all.notes, &document.notes, PartialEq::eq);
        add_new(
            &mut all.node_findings,
            &document.node_findings,
            |one, other| {
                (&one.summary, &one.path, &one.step) == (&other.summary, &other.path, &other.step)
            },
        );
    }
    json!({
        "schema": all.schema, "lost_events": all.lost_events, "gaps": all.gaps, "notes": all.notes,
        "pods": all.pods, "node_findings": all.node_findings,
    })
}

fn add_new<Item: Clone>(all: &mut Vec<Item>, items: &[Item], is_same: fn(&Item, &Item) -> bool) {
    for item in items {
        if !all.iter().any(|known| is_same(known, item)) {
            all.push(item.clone());
        }
    }
}
