//! A finding in words: what is wrong, who is responsible, and what to do.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use tracer_core::model::{Basis, Effect, Finding, Holder, HolderKind, text};

use super::holder;
use super::style::{CAUTION, COMMAND, FAINT, PLAIN, STRONG, paint, row};

/// `podhold holders` and the JSON have them all.
const OWNERS_SHOWN: usize = 4;
const HOLDS_SHOWN: usize = 2;

/// The first line, without its end.
pub fn headline(finding: &Finding) -> impl Display {
    let mut notes = Vec::new();
    if let Some(call) = &finding.call {
        notes.extend(call.error.map(|error| error.to_string()));
        notes.extend((call.attempts > 0).then(|| text::count(call.attempts, "attempt")));
        let next = call.next_attempt_in;
        notes.extend(next.map(|wait| format!("next in about {}", text::age(wait.0))));
    }
    let mut tags = vec![finding.cause.to_string()];
    tags.extend((finding.basis == Basis::Inferred).then(|| "inferred".to_owned()));
    tags.extend(match finding.effect {
        Effect::Blocks | Effect::Other(_) => None,
        Effect::Delays => Some("only delays".to_owned()),
        Effect::Leaks => Some("only leaks".to_owned()),
    });
    fmt::from_fn(move |f| {
        write!(f, "{}", paint(STRONG, &finding.summary))?;
        if !notes.is_empty() {
            write!(f, " ({})", notes.join(", "))?;
        }
        write!(f, "  {FAINT}[{}]{FAINT:#}", tags.join(", "))
    })
}

/// The rows under the headline.
pub fn write_details(f: &mut Formatter<'_>, finding: &Finding, now: Timestamp) -> fmt::Result {
    write_holders(f, finding, now)?;
    for (index, line) in finding.evidence.iter().enumerate() {
        row(f, if index == 0 { "evidence" } else { "" }, PLAIN, line)?;
    }
    if let Some(path) = finding.path.as_ref().map(ToString::to_string) {
        let mut said = finding.evidence.iter().chain([&finding.next_step]);
        if !said.any(|line| line.contains(&path)) {
            row(f, "path", PLAIN, path)?;
        }
    }
    row(f, "fix", PLAIN, format_args!("{}:", finding.advice))?;
    row(f, "", COMMAND, &finding.next_step)?;
    match &finding.warning {
        Some(warning) => row(f, "warning", CAUTION, warning),
        None => Ok(()),
    }
}

/// For one more finding that is fixed in the same way as the one before.
pub fn write_briefly(f: &mut Formatter<'_>, finding: &Finding, now: Timestamp) -> fmt::Result {
    write_holders(f, finding, now)?;
    row(f, "fix", COMMAND, &finding.next_step)
}

fn write_holders(f: &mut Formatter<'_>, finding: &Finding, now: Timestamp) -> fmt::Result {
    // The evidence describes the node's own mounts.
    let is_someone = |hold: &&Holder| hold.kind != HolderKind::Mount || hold.pid.is_some();
    let owners = holder::by_owner(finding.holders.iter().filter(is_someone));
    for holds in owners.iter().take(OWNERS_SHOWN) {
        let is_kept = holds[0].kind == HolderKind::Mount;
        let label = if is_kept { "kept by" } else { "held by" };
        row(f, label, STRONG, holds[0].who())?;
        let shown = if owners.len() > 2 { 1 } else { HOLDS_SHOWN };
        for (index, hold) in holds.iter().take(shown).enumerate() {
            let mut what = holder::what(hold, finding.path.as_ref(), now);
            if index + 1 == shown && holds.len() > shown {
                what += &format!(" (and {} more)", holds.len() - shown);
            }
            row(f, "", PLAIN, what)?;
        }
    }
    match owners.len().saturating_sub(OWNERS_SHOWN) {
        0 => Ok(()),
        more => row(
            f,
            "",
            PLAIN,
            format_args!("and {more} more, which `podhold holders` lists"),
        ),
    }
}
