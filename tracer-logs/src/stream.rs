//! From the lines of one log to its whole messages.

use tracer_core::model::LogWriter;

use super::assembly::Assembly;
use super::calendar::ZonedTime;
use super::guard::Guard;
use super::reading::Reading;
use super::record::{Format, Record};
use super::ticket::{self, WrappedLine};
use super::{envelope, pasted, scan};

/// No line that says anything is shorter, except the end of one of klog's blocks.
const SHORTEST_LINE: usize = 7;

/// Few lines that are shorter than this matter, and a file can have very many.
pub const SHORT_LINE: usize = 32;

/// One log, and what carries over from line to line in it.
#[derive(Debug, Default)]
pub struct Stream {
    /// The start of a line whose end has not come yet.
    pub partial: Vec<u8>,
    /// Set by the first line end. It is a bare carriage return in a file that an old Mac saved.
    pub line_end: Option<u8>,
    pub wrapped: WrappedLine,
    pub assembly: Assembly,
    pub guard: Guard,
}

impl Stream {
    /// Whether a short line could be the end of another, or say something by itself.
    pub fn may_need(&self, line: &[u8]) -> bool {
        const STARTS: [&[u8]; 7] = [
            b"Name",
            b"Status:",
            b"Output:",
            b"umount",
            b"Unmounting",
            b"nfs: ",
            b"MESSAGE=",
        ];
        let has_start = || {
            let start = line
                .iter()
                .position(|byte| !matches!(byte, b' ' | b'>' | b'`'));
            start.is_some_and(|at| STARTS.iter().any(|start| line[at..].starts_with(start)))
        };
        !self.wrapped.is_empty()
            || self.assembly.block().is_some()
            || self.guard.is_watching()
            || (line.len() >= SHORTEST_LINE && has_start())
    }

    pub fn pass_wrapped_line(&mut self, reading: &mut Reading) {
        let line = self.wrapped.take();
        self.line(&ticket::as_logged(&line), None, None, reading);
        self.wrapped.reuse(line);
    }

    pub fn line(
        &mut self,
        text: &str,
        time: Option<ZonedTime>,
        writer: Option<LogWriter>,
        reading: &mut Reading,
    ) {
        if text.len() < SHORTEST_LINE && self.assembly.block().is_none() {
            return;
        }
        if let Some(rest) = self
            .assembly
            .block()
            .and_then(|header| envelope::block_line(text, header.sender))
        {
            return self.assembly.continue_block(&rest);
        }
        let mut line = envelope::open(text);
        line.header.time = line.header.time.or(time);
        let is_continued = line.header.format == Format::Bare && self.assembly.continues(&line);
        if line.header.format == Format::Bare && !is_continued {
            self.guard.saw_bare_line(&line.text);
        }
        match (line.header.format, writer) {
            (Format::Klog, None | Some(LogWriter::Kubelet)) => {
                self.pass_message(reading);
                self.assembly.begin(&line);
            }
            _ if is_continued => {}
            (Format::Bare, None) if self.wrapped.is_prose || !pasted::may_matter(&line.text) => {}
            // What `umount` said may follow.
            (Format::Bare, None) if scan::tail(&line.text, 16).contains("exit status") => {
                self.pass_message(reading);
                self.assembly.begin(&line);
            }
            (Format::Logrus, None | Some(LogWriter::Runtime)) | (Format::Bare, None) => {
                self.pass_message(reading);
                let record = Record {
                    header: line.header,
                    text: line.text.to_string(),
                };
                admit(&mut self.guard, &record, reading);
            }
            _ => {}
        }
    }

    pub fn pass_message(&mut self, reading: &mut Reading) {
        if let Some(record) = self.assembly.take() {
            admit(&mut self.guard, record, reading);
        }
    }
}

fn admit(guard: &mut Guard, record: &Record, reading: &mut Reading) {
    match reading.now {
        Some(_) => reading.read(record),
        None => guard.admit(record, &mut |record| reading.read(record)),
    }
}
