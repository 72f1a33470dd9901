//! Numbered lines of bounded length, without the blank ones.

use std::io::{self, BufRead, ErrorKind};

use tracer_core::model::ParseError;

use super::error::{Fault, LONGEST_LINE};

pub struct Lines<Input> {
    input: Input,
    line: Vec<u8>,
    number: u64,
    /// How many line breaks have been read.
    breaks: u64,
    follows_return: bool,
    is_too_long: bool,
    ended_early: bool,
}

/// Besides white space: the zeros that a power cut leaves at the end of a file, and
/// the end-of-file mark that `copy` adds on Windows.
fn is_padding(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0 || byte == 0x1a
}

impl<Input: BufRead> Lines<Input> {
    pub fn new(input: Input) -> Self {
        Self {
            input,
            line: Vec::new(),
            number: 0,
            breaks: 0,
            follows_return: false,
            is_too_long: false,
            ended_early: false,
        }
    }

    /// Of the present line, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Of the present line.
    pub fn len(&self) -> usize {
        self.line.len()
    }

    /// Whether the input was compressed, and lacks its end.
    pub fn ended_early(&self) -> bool {
        self.ended_early
    }

    /// Moves to the next line that has any text. False at the end.
    pub fn advance(&mut self) -> io::Result<bool> {
        // A line is refused as soon as it is too long, since it may have no end.
        while self.is_too_long {
            self.read_line()?;
        }
        while self.skip_while(|byte| matches!(byte, b'\r' | b'\n'))? {
            self.number = self.breaks + 1;
            self.read_line()?;
            if self.is_too_long || !self.trimmed().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether nothing but padding follows the present line.
    pub fn is_last(&mut self) -> io::Result<bool> {
        Ok(!self.skip_while(is_padding)?)
    }

    pub fn text(&self) -> Result<&str, Fault> {
        if self.is_too_long {
            return Err(Fault::TooLong);
        }
        let line = self.trimmed();
        match str::from_utf8(line) {
            // Half a character of UTF-16 has been decoded as the replacement character.
            Ok(text) if text.starts_with('{') => Ok(text.trim_end_matches('\u{fffd}')),
            Ok("\u{fffd}") => Err(Fault::Parse(ParseError::CutOff)),
            Ok(text) => Ok(text),
            Err(error) if error.error_len().is_none() => Err(Fault::Parse(ParseError::CutOff)),
            Err(error) => Err(Fault::NotText(error.valid_up_to() + 1)),
        }
    }

    fn trimmed(&self) -> &[u8] {
        // Files that were joined have a byte order mark where each one began.
        let mut line = self.line.trim_ascii_start();
        while let Some(rest) = line.strip_prefix("\u{feff}".as_bytes()) {
            line = rest.trim_ascii_start();
        }
        let end = line.iter().rposition(|byte| !is_padding(*byte));
        &line[..end.map_or(0, |last| last + 1)]
    }

    /// Reads up to the next line break, or until the line is too long.
    fn read_line(&mut self) -> io::Result<()> {
        self.line.clear();
        self.follows_return = false;
        loop {
            let buffer = fill(&mut self.input, &mut self.ended_early)?;
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let part = &buffer[..end.unwrap_or(buffer.len())];
            let length = part.len();
            self.is_too_long = self.line.len() + length > LONGEST_LINE;
            if self.is_too_long {
                return Ok(());
            }
            self.line.extend_from_slice(part);
            self.input.consume(length);
            if end.is_some() || length == 0 {
                return Ok(());
            }
        }
    }

    /// Counts LF, CRLF and CR as one break each. False at the end of the input.
    fn skip_while(&mut self, is_skipped: impl Fn(u8) -> bool) -> io::Result<bool> {
        loop {
            let buffer = fill(&mut self.input, &mut self.ended_early)?;
            let mut skipped = 0;
            for &byte in buffer.iter().take_while(|byte| is_skipped(**byte)) {
                self.breaks += u64::from(byte == b'\r' || (byte == b'\n' && !self.follows_return));
                self.follows_return = byte == b'\r';
                skipped += 1;
            }
            if skipped == 0 {
                return Ok(!buffer.is_empty());
            }
            self.input.consume(skipped);
        }
    }
}

/// The bytes at hand, and none at the end.
fn fill<'a>(input: &'a mut impl BufRead, ended_early: &mut bool) -> io::Result<&'a [u8]> {
    while !*ended_early {
        match input.fill_buf() {
            Ok([]) => break,
            // The borrow checker wants the second call, which reads nothing more.
            Ok(_) => return input.fill_buf(),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => *ended_early = true,
            Err(error) => return Err(error),
        }
    }
    Ok(&[])
}
