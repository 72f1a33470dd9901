//! Commands for the operator to paste.

use std::fmt::Write as _;

use super::path::NodePath;
use super::text;

/// A command line in which every argument is quoted as it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command(String, Shell);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shell {
    Posix,
    Power,
}

impl Command {
    /// Starts from words that podhold wrote, which are taken as they are.
    pub fn new(words: &'static str) -> Self {
        Self(words.to_owned(), Shell::Posix)
    }

    /// Like [`new`](Self::new), for PowerShell.
    pub fn powershell(words: &'static str) -> Self {
        Self(words.to_owned(), Shell::Power)
    }

    /// A Windows path as an argument, in its own spelling.
    pub fn path(self, path: &NodePath) -> Self {
        self.arg(&*path.to_text())
    }

    pub fn words(mut self, words: &'static str) -> Self {
        self.0.push(' ');
        self.0.push_str(words);
        self
    }

    pub fn arg(mut self, argument: impl AsRef<[u8]>) -> Self {
        self.0.push(' ');
        match self.1 {
            Shell::Posix => quote(argument.as_ref(), &mut self.0),
            Shell::Power => quote_for_powershell(&text::decode(argument.as_ref()), &mut self.0),
        }
        self
    }

    pub fn args<A: AsRef<[u8]>>(self, arguments: impl IntoIterator<Item = A>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Whether it needs no shell on the node.
    pub fn runs_anywhere(&self) -> bool {
        self.0.starts_with("kubectl ") || self.0.starts_with("talosctl ")
    }

    /// Appends a command for this one to run.
    pub fn run(mut self, inner: &Self) -> Self {
        self.0.push(' ');
        self.0.push_str(&inner.0);
        self
    }
}

impl From<Command> for String {
    fn from(command: Command) -> Self {
        command.0
    }
}

fn quote(bytes: &[u8], line: &mut String) {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./:=@%+,~".contains(byte);
    match str::from_utf8(bytes) {
        Ok(word) if !word.is_empty() && !word.starts_with('~') && bytes.iter().all(is_bare) => {
            line.push_str(word);
        }
        Ok(word) if !word.contains(text::is_hazard) => {
            let _ = write!(line, "'{}'", word.replace('\'', r"'\''"));
        }
        // Only `$'...'` can carry any byte without showing it raw.
        _ => {
            line.push_str("$'");
            for byte in bytes {
                let _ = if is_bare(byte) {
                    write!(line, "{}", char::from(*byte))
                } else {
                    write!(line, "\\{byte:03o}")
                };
            }
            line.push('\'');
        }
    }
}

fn quote_for_powershell(word: &str, line: &mut String) {
    let is_bare = |character: char| character.is_ascii_alphanumeric() || "-_.=".contains(character);
    // PowerShell reads a word such as 1E4 or 2D as a number, and may pass on its value.
    let is_number_like = word.starts_with(|first: char| first.is_ascii_digit())
        && !word.bytes().all(|byte| byte.is_ascii_digit());
    if word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(is_bare)
        && !is_number_like
    {
        return line.push_str(word);
    }
    let mut quoted = String::from("'");
    for character in word.chars() {
        match character {
            // Typographic quotes end a string too.
            '\'' | '\u{2018}'..='\u{201b}' => quoted.extend([character; 2]),
            _ if text::is_hazard(character) => {
                let _ = write!(quoted, "'+[char]{}+'", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    let _ = if word.contains(text::is_hazard) {
        write!(line, "({quoted}')")
    } else {
        write!(line, "{quoted}'")
    };
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A POSIX shell's reading of one word, or `None` if it would do more than take it.
    fn word_of(mut line: &[u8]) -> Option<Vec<u8>> {
        let mut word = Vec::new();
        let until_quote = |text: &[u8]| text.iter().position(|byte| *byte == b'\'');
        loop {
            line = match line {
                [] => return Some(word),
                [b'$', b'\'', rest @ ..] => {
                    let end = until_quote(rest)?;
                    word.extend(crate::node::mount::unescape(&rest[..end]));
                    &rest[end + 1..]
                }
                [b'\'', rest @ ..] => {
                    let end = until_quote(rest)?;
                    word.extend(&rest[..end]);
                    &rest[end + 1..]
                }
                [byte, ..] if b" \t\n|&;<>()$`\"*?[#!{".contains(byte) => return None,
                [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                    word.push(*byte);
                    rest
                }
            };
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_are_one_harmless_word(argument in prop_oneof![any::<Vec<u8>>(), "[ -~]*".prop_map(Vec::from)]) {
            let line = String::from(Command::new("rm").arg(&argument));
            prop_assert!(!line.contains(text::is_hazard), "{line:?}");
            prop_assert_eq!(word_of(&line.as_bytes()["rm ".len()..]), Some(argument));
        }
    }
}
