//! A comparison as a comment on a pull request.

use super::tables::{self, Content, Table, Tone};
use super::{Contrast, wording};

/// GitHub refuses a comment of more than 65,536 characters.
const MOST_PODS: usize = 20;

pub fn comparison(contrast: &Contrast) -> String {
    let verdict = wording::verdict(contrast);
    let mut blocks = Vec::new();
    if let Some((conclusion, reasons)) = verdict.split_first() {
        blocks.push(format!("### {}", words(conclusion)));
        blocks.push(list(reasons));
    }
    let groups = tables::group_changes(contrast, MOST_PODS);
    blocks.extend((!groups.rows.is_empty()).then(|| table(groups)));
    blocks.push(table(tables::changes(contrast)));
    let stuck = tables::troubled(&contrast.new.run.stuck, MOST_PODS);
    if !stuck.rows.is_empty() {
        blocks.extend(["#### Stuck in the new run".into(), table(stuck)]);
    }
    blocks.push(table(tables::sides(contrast)));
    blocks.push(list(&wording::caveats_of_both(contrast)));
    blocks.push(words(&wording::method(contrast)));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn list(items: &[String]) -> String {
    let items = items.iter().map(|item| format!("- {}", words(item)));
    items.collect::<Vec<_>>().join("\n")
}

fn table(table: Table) -> String {
    let table = table.compact();
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let columns = || table.columns.iter();
    let rule = |content: &Content| match content {
        Content::Figure => "--:".to_owned(),
        Content::Words | Content::Name => "---".to_owned(),
    };
    let mut lines = vec![
        line(columns().map(|(title, _)| title.to_string()).collect()),
        line(columns().map(|(_, content)| rule(content)).collect()),
    ];
    for (tone, cells) in &table.rows {
        let cells = cells.iter().zip(columns());
        let cells = cells.map(|(text, (_, content))| cell(text, *content, *tone));
        lines.push(line(cells.collect()));
    }
    if table.omitted > 0 {
        lines.push(format!("\nand {} more", table.omitted));
    }
    lines.join("\n")
}

fn cell(text: &str, content: Content, tone: Tone) -> String {
    match (content, tone) {
        _ if text.is_empty() => String::new(),
        (Content::Name, _) => code(text),
        (_, Tone::Bad) => format!("**{}**", words(text)),
        _ => words(text),
    }
}

/// Only in a code span is `@name` no mention and an address no link. Renderers differ
/// on how to escape what could end the span or the cell, so that is written in hex.
fn code(text: &str) -> String {
    let mut span = String::from("`");
    for character in text.chars() {
        match character {
            '`' | '|' | '<' => span += &format!("\\x{:02x}", u32::from(character)),
            _ => span.push(character),
        }
    }
    span + "`"
}

/// podhold's own sentences, in which a word may still come from a file.
fn words(text: &str) -> String {
    let is_inert = |word: &str| {
        let is_plain = |c: char| c.is_alphanumeric() || "%+-_.,:/()>".contains(c);
        let is_link = word.contains("://") || word.contains("www.");
        let inner = word.trim_matches(|c: char| c != '_' && !c.is_alphanumeric());
        word.chars().all(is_plain) && !is_link && !inner.starts_with('_') && !inner.ends_with('_')
    };
    let words = text.split(' ').map(|word| {
        if is_inert(word) {
            word.to_owned()
        } else {
            code(word)
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        assert_eq!(code("a`|<b>"), r"`a\x60\x7c\x3cb>`");
        assert_eq!(
            words("pod_dir (+5.0%), @all *x* _y_ [a](b) http://c #1"),
            "pod_dir (+5.0%), `@all` `*x*` `_y_` `[a](b)` `http://c` `#1`"
        );
    }
}
