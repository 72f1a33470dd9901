//! `log-lines.txt`: the errors that podhold has recognised, and then the pod's lines of each log.

use std::collections::BTreeSet;

use tracer_core::model::{LogQuote, LogWriter, mask_credentials, text};
use tracer_diagnosis::TenantFilter;

use crate::sources::Excerpt;

pub fn text(
    errors: &[LogQuote],
    excerpts: &[(LogWriter, Excerpt)],
    filter: Option<&TenantFilter>,
) -> Vec<u8> {
    let shown = |message: &str| {
        let message = filter.map_or_else(|| message.to_owned(), |it| it.log_line(message));
        let lines = message.lines().map(|line| {
            let parts = Vec::from_iter(line.split('\t').map(text::printable));
            parts.join("\t") + "\n"
        });
        String::from_iter(lines)
    };
    let (mut all, mut seen) = (String::new(), BTreeSet::new());
    for quote in errors {
        let message = shown(&mask_credentials(&quote.message.to_string()));
        if seen.insert(message.clone()) {
            let time = quote
                .time
                .map_or(String::new(), |time| format!("{time:.3} "));
            let count = text::count(quote.count.max(1), "time");
            all += &format!("{time}{} ({count}): {message}", quote.writer);
        }
    }
    for (writer, excerpt) in excerpts {
        let separator = if all.is_empty() { "" } else { "\n" };
        all += &format!("{separator}# The {writer} log\n");
        all.extend(excerpt.first.iter().map(|message| shown(message)));
        if excerpt.omitted > 0 {
            all += &format!(
                "# Left out here: {}\n",
                text::count(excerpt.omitted, "message")
            );
        }
        all.extend(excerpt.last.iter().map(|message| shown(message)));
        if let Some(gap) = &excerpt.gap {
            all += &format!("# Not read: {}\n", text::printable(gap));
        }
    }
    all.into()
}
