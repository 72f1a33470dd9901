//! `kubectl podhold why POD`.
//!
//! All that it asks of the cluster goes through kubectl, so it logs in as kubectl does and
//! may do what its user may.

#![forbid(unsafe_code)]

mod answer;
mod cli;
mod daemon;
mod explain;
mod kubectl;
mod objects;
mod reply;
mod why;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tracer_core::model::text;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let Command::Why(args) = &cli.command;
    let mut complaints = Vec::new();
    let mut answers = Vec::new();
    for answer in why::run(&cli, args).unwrap_or_else(|error| vec![Err(error)]) {
        match answer {
            Ok(answer) => answers.push(answer),
            Err(error) => complaints.push(format!("{error:#}")),
        }
    }
    if !answers.is_empty()
        && let Err(error) = answer::write(&answers, cli.output)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        complaints.push(format!("cannot write to standard output: {error}"));
    }
    for complaint in &complaints {
        let lines: Vec<_> = complaint.lines().map(text::printable).collect();
        let _ = writeln!(io::stderr(), "kubectl podhold: {}", lines.join("\n"));
    }
    if !complaints.is_empty() {
        return ExitCode::from(2);
    }
    ExitCode::from(u8::from(answers.iter().any(|answer| answer.is_blocked)))
}
