//! A finding's `next_step`, run as a person would paste it.

use std::process::Command;

use podhold_tests::{Json, Outcome, run};
use serde_json::{Value, json};
use tracer_core::model::Risk;

/// The lab has no systemd and no kernel log of its own, and podhold's own commands have tests.
const NOT_RUN: [&str; 4] = ["systemctl", "journalctl", "dmesg", "podhold"];

pub struct Step {
    command: String,
    risk: Value,
}

impl Step {
    pub fn of(finding: &Value) -> Self {
        Self {
            command: finding["next_step"].text().to_owned(),
            risk: finding["step"].field("risk").clone(),
        }
    }

    pub fn only_reads(&self) -> bool {
        self.risk == json!(Risk::Reads)
    }

    pub fn can_run(&self) -> bool {
        !NOT_RUN
            .iter()
            .any(|program| self.command.starts_with(program))
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        assert!(self.can_run(), "the lab cannot run {}", self.command);
        run(Command::new("sh").args(["-c", &self.command]))
    }

    /// Its risk and its kind, without what differs between runs: ``destroys: `umount -c` ``.
    pub fn label(&self) -> String {
        let words = Vec::from_iter(self.command.split(' '));
        let kind = match words[..] {
            ["kubectl", "-n", _, verb, ..] | ["kubectl" | "systemctl" | "podhold", verb, ..] => {
                format!("{} {verb}", words[0])
            }
            _ => {
                let options = words[1..].iter().take_while(|word| word.starts_with('-'));
                words[..=options.count()].join(" ")
            }
        };
        format!("{}: `{kind}`", self.risk.text())
    }
}
