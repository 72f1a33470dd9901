//! The commands, flags, environment variables and record schema of each release are still there.

use std::path::Path;
use std::process::Command;

use podhold_tests::{
    Listing, plugin_binary, podhold_binary, run, schema, schema_fields, schema_values,
};

/// Adds what `--help` says of `command`, and of each command below it.
fn add_command(listing: &mut Listing, program: &Path, command: &[&str]) {
    let mut help = Command::new(program);
    help.env_clear().env("COLUMNS", "1000").args(&command[1..]);
    let help = run(help.arg("--help")).exits(0).stdout;
    let name = command.join(" ");
    listing.add(&name);

    let (mut section, mut subject, mut arguments) = ("", String::new(), 0);
    for line in help.lines() {
        let text = line.trim_start();
        let is_entry = (2..=6).contains(&(line.len() - text.len()));
        let words = Vec::from_iter(text.split("  ").next().unwrap().split([' ', ',']));
        if line == text && line.ends_with(':') {
            section = line;
        } else if is_entry && section == "Commands:" && words[0] != "help" {
            add_command(listing, program, &[command, &words[..1]].concat());
        } else if is_entry && section == "Arguments:" {
            arguments += 1;
            subject = format!("{name} argument {arguments}");
            listing.add(&subject);
        } else if is_entry && text.starts_with('-') {
            let takes_value = words.iter().any(|word| word.starts_with('<'));
            for flag in words.iter().filter(|word| word.starts_with('-')) {
                subject = format!("{name} {flag}");
                listing.add(subject.clone() + if takes_value { " VALUE" } else { "" });
            }
        }
        if !subject.is_empty() {
            add_details(listing, &subject, text);
        }
    }
}

/// Adds what one line of help says of a flag or an argument.
fn add_details(listing: &mut Listing, subject: &str, text: &str) {
    let bracketed = |label| Some(text.split_once(label)?.1.split_once(']')?.0);
    if let Some(variable) = bracketed("[env: ") {
        listing.add(format!(
            "{subject} reads {}",
            variable.trim_end_matches('=')
        ));
    }
    // Anywhere else on the line, a default is a description for people.
    if let Some(value) = bracketed("[default: ").filter(|_| text.starts_with('[')) {
        listing.add(format!("{subject} defaults to {value}"));
    }
    let listed = bracketed("[possible values: ").map(|values| values.split(", "));
    let described = text.strip_prefix("- ").and_then(|it| it.split(':').next());
    for value in listed.into_iter().flatten().chain(described) {
        listing.add(format!("{subject} accepts {value}"));
    }
}

#[test]
fn every_command_flag_and_variable_is_kept() {
    let mut listing = Listing::default();
    add_command(&mut listing, &podhold_binary(), &["podhold"]);
    add_command(&mut listing, &plugin_binary(), &["kubectl-podhold"]);
    listing.assert_covers_every_release("commands");
}

#[test]
fn the_schema_keeps_every_field_and_value() {
    let (mut listing, schema) = (Listing::default(), schema());
    for field in schema_fields(&schema) {
        listing.add(format!("field {field}"));
    }
    for value in schema_values(&schema) {
        listing.add(format!("value {value}"));
    }
    listing.assert_covers_every_release("schema");
}
