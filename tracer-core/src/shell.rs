//! Commands for the operator to paste.

use std::fmt::Write as _;

use crate::text;

/// A command line in which every argument is quoted as it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command(String);

impl Command {
    /// Starts from words that podhold wrote, which are taken as they are.
    pub fn new(words: &'static str) -> Self {
        Self(words.to_owned())
    }

    pub fn words(mut self, words: &'static str) -> Self {
        self.0.push(' ');
        self.0.push_str(words);
        self
    }

    pub fn arg(mut self, argument: impl AsRef<[u8]>) -> Self {
        self.0.push(' ');
        quote(argument.as_ref(), &mut self.0);
        self
    }

    pub fn args<A: AsRef<[u8]>>(self, arguments: impl IntoIterator<Item = A>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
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
                let _ = match is_bare(byte) {
                    true => write!(line, "{}", char::from(*byte)),
                    false => write!(line, "\\{byte:03o}"),
                };
            }
            line.push('\'');
        }
    }
}
