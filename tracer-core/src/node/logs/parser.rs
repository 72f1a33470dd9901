//! From bytes to a digest.

use jiff::Timestamp;

use super::assembly::Assembly;
use super::calendar::{Calendar, Stamp, ZonedTime};
use super::fact::{About, Fact};
use super::guard::Guard;
use super::ledger::{Ledger, When};
use super::pasted::{self, Description};
use super::record::{Format, Header, LONGEST_LINE, Record};
use super::ticket::{self, WrappedLine};
use super::unresolved::Unresolved;
use super::{envelope, kubelet, runtime, scan};
use crate::model::LogWriter;
use crate::node::observation::LogDigest;

/// No line that says anything is shorter, except the end of one of klog's blocks.
const SHORTEST_LINE: usize = 7;

/// Few lines that are shorter than this matter, and a file can have very many.
const SHORT_LINE: usize = 32;

/// One log, and what carries over from line to line in it.
#[derive(Debug, Default)]
struct Stream {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    /// Set by the first line end. It is a bare carriage return in a file that an old Mac saved.
    line_end: Option<u8>,
    wrapped: WrappedLine,
    assembly: Assembly,
    guard: Guard,
}

/// All that has been read.
#[derive(Clone, Debug)]
struct Reading {
    calendar: Calendar,
    ledger: Ledger,
    description: Description,
    last_stamp: Option<Stamp>,
    position: u64,
    is_recognised: bool,
    now: Option<i64>,
}

/// Folds any number of logs of one node into a [`LogDigest`].
#[derive(Debug)]
pub struct LogParser {
    reading: Reading,
    streams: [Stream; 2],
    /// On the node: whose log is being fed. Nothing else in it is believed.
    writer: Option<LogWriter>,
}

impl LogParser {
    /// For whatever a user gives: any mix of logs, Events and prose.
    pub fn offline(now: Timestamp) -> Self {
        Self::new(now, None)
    }

    /// For the logs of this node, which are read up to the present.
    pub fn live(now: Timestamp) -> Self {
        Self::new(now, Some(LogWriter::Kubelet))
    }

    fn new(now: Timestamp, writer: Option<LogWriter>) -> Self {
        let reading = Reading {
            calendar: Calendar::new(now, writer.is_some()),
            ledger: Ledger::default(),
            description: Description::default(),
            last_stamp: None,
            position: 0,
            is_recognised: false,
            now: writer.map(|_| now.as_microsecond()),
        };
        Self {
            reading,
            streams: Default::default(),
            writer,
        }
    }

    /// Makes a live parser take what follows as the next part of this writer's log.
    pub fn follow(&mut self, writer: LogWriter, now: Timestamp) {
        self.writer = Some(writer);
        self.reading.now = Some(now.as_microsecond());
        self.reading.calendar.set_now(now);
        self.reading.ledger.extents.entry(writer).or_default();
    }

    /// Learns klog's time zone from the end of a file and the time at which that was written.
    pub fn calibrate(&mut self, end: &[u8], written: Timestamp) {
        let end = String::from_utf8_lossy(end);
        let mut headers = end.lines().rev().map(|line| envelope::open(line).header);
        match headers.find(|header| header.format != Format::Bare) {
            Some(Header {
                wall_time: Some(time),
                ..
            }) => self.reading.calendar.learn(time, written.as_microsecond()),
            Some(Header {
                time: Some(time), ..
            }) => self.reading.calendar.borrow(time),
            _ => {}
        }
    }

    /// The time of the first line in `start` that has one.
    pub fn first_time(&self, start: &[u8]) -> Option<Timestamp> {
        let mut calendar = self.reading.calendar.clone();
        let first = String::from_utf8_lossy(start).lines().find_map(|line| {
            let header = envelope::open(&envelope::without_colours(line)).header;
            stamp(&mut calendar, &header)
        });
        calendar.timestamp(first?)
    }

    fn stream_index(&self) -> usize {
        usize::from(self.writer == Some(LogWriter::Runtime))
    }

    /// Takes the next bytes, which may end anywhere.
    pub fn feed(&mut self, bytes: &[u8]) {
        let index = self.stream_index();
        let mut partial = std::mem::take(&mut self.streams[index].partial);
        let keep = |partial: &mut Vec<u8>, more: &[u8]| {
            partial.extend_from_slice(&more[..more.len().min(LONGEST_LINE - partial.len())])
        };
        let line_end = &mut self.streams[index].line_end;
        if line_end.is_none() {
            // A carriage return at the very end may be the first half of CRLF.
            let has_return = memchr::memchr(b'\r', bytes).is_some_and(|at| at + 1 < bytes.len());
            if self.writer.is_some() || memchr::memchr(b'\n', bytes).is_some() {
                *line_end = Some(b'\n');
            } else if has_return {
                *line_end = Some(b'\r');
            }
        }
        let (line_end, mut rest) = (line_end.unwrap_or(b'\n'), bytes);
        // The vector search pays off only beyond the first few bytes.
        let find_end = |bytes: &[u8]| {
            let near = bytes.iter().take(4).position(|byte| *byte == line_end);
            near.or_else(|| memchr::memchr(line_end, bytes))
        };
        while let Some(end) = find_end(rest) {
            if partial.is_empty() {
                self.line(&rest[..end.min(LONGEST_LINE)], None);
            } else {
                keep(&mut partial, &rest[..end]);
                self.line(&partial, None);
                partial.clear();
            }
            // One empty line says as much as many.
            let skipped = if end == 0 {
                rest.iter().take_while(|byte| **byte == line_end).count()
            } else {
                end + 1
            };
            rest = &rest[skipped..];
        }
        keep(&mut partial, rest);
        self.streams[index].partial = partial;
    }

    /// Takes one entry of the journal.
    pub fn feed_entry(&mut self, message: &[u8], time: Timestamp) {
        for line in message.split(|byte| *byte == b'\n') {
            self.line(
                &line[..line.len().min(LONGEST_LINE)],
                Some(ZonedTime::utc(time.as_microsecond())),
            );
        }
    }

    /// Ends a file. What is fed next does not continue it.
    pub fn end_input(&mut self) {
        let index = self.stream_index();
        let partial = std::mem::take(&mut self.streams[index].partial);
        self.line(&partial, None);
        let (stream, reading) = (&mut self.streams[index], &mut self.reading);
        stream.pass_wrapped_line(reading);
        stream.line_end = None;
        stream.pass_message(reading);
        stream.assembly.close();
        stream.guard.finish(&mut |record| reading.read(record));
        (reading.description, reading.last_stamp) = Default::default();
    }

    fn line(&mut self, bytes: &[u8], time: Option<ZonedTime>) {
        let (stream, reading) = (
            &mut self.streams[usize::from(self.writer == Some(LogWriter::Runtime))],
            &mut self.reading,
        );
        if bytes.len() < SHORT_LINE && !stream.may_need(bytes) {
            return;
        }
        let text =
            str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        let text = envelope::without_colours(&text);
        if self.writer.is_some() {
            stream.line(&text, time, self.writer, reading);
        } else if stream.assembly.block().is_some() || !stream.wrapped.continues(&text) {
            stream.pass_wrapped_line(reading);
            if bytes.len() >= SHORT_LINE || stream.may_need(bytes) {
                stream.wrapped.begin(&text);
            }
        }
    }

    /// Whether any line was one of kubelet's or a runtime's.
    pub fn is_recognised(&self) -> bool {
        self.reading.is_recognised
    }

    /// Whether klog's times had to be taken for UTC, in the last twelve months.
    pub fn are_times_assumed(&self) -> bool {
        self.reading.calendar.is_assumed()
    }

    /// How many lines were left out because they seem to be a part of a file's name or a hook's output.
    pub fn refused_lines(&self) -> u64 {
        self.streams.iter().map(|stream| stream.guard.refused).sum()
    }

    /// What stands now. More can be fed afterwards.
    pub fn digest(&mut self) -> LogDigest {
        for stream in &mut self.streams {
            stream.pass_wrapped_line(&mut self.reading);
            stream.pass_message(&mut self.reading);
        }
        let held = self.streams[0].guard.credible(self.writer.is_some());
        if held.is_empty() {
            return self.reading.unresolved().digest();
        }
        // The next line may yet show that they were forged.
        let mut reading = self.reading.clone();
        held.iter().for_each(|record| reading.read(record));
        reading.unresolved().digest()
    }
}

impl Stream {
    /// Whether a short line could be the end of another, or say something by itself.
    fn may_need(&self, line: &[u8]) -> bool {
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

    fn pass_wrapped_line(&mut self, reading: &mut Reading) {
        let line = self.wrapped.take();
        self.line(&ticket::as_logged(&line), None, None, reading);
        self.wrapped.reuse(line);
    }

    fn line(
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
        match (line.header.format, writer) {
            (Format::Klog, None | Some(LogWriter::Kubelet)) => {
                self.pass_message(reading);
                self.assembly.begin(&line);
            }
            (Format::Bare, _) if self.assembly.continues(&line) => {}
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
                self.guard
                    .admit(&record, &mut |record| reading.read(record));
            }
            _ => {}
        }
        self.guard.saw(&line.text);
    }

    fn pass_message(&mut self, reading: &mut Reading) {
        if let Some(record) = self.assembly.take() {
            self.guard.admit(record, &mut |record| reading.read(record));
        }
    }
}

impl Reading {
    fn unresolved(&self) -> Unresolved<'_> {
        Unresolved {
            ledger: &self.ledger,
            calendar: &self.calendar,
            now: self.now,
        }
    }

    fn read(&mut self, record: &Record) {
        let Record { header, text } = record;
        let stamp = stamp(&mut self.calendar, header);
        self.last_stamp = stamp.or(self.last_stamp);
        self.position += 1;
        let writer = if header.format == Format::Logrus {
            LogWriter::Runtime
        } else {
            LogWriter::Kubelet
        };
        let when = When {
            stamp: self.last_stamp,
            is_dated: stamp.is_some(),
            position: self.position,
            writer,
        };
        let (mut has_facts, mut retry_at) = (false, None);
        let sink = &mut |about: &About, fact: Fact<'_>| {
            has_facts = true;
            if let Fact::Failed(_, failure) = fact {
                retry_at = failure.retry_at;
            }
            self.ledger.apply(about, fact, when, &self.calendar);
        };
        match header.format {
            Format::Klog => kubelet::read(text, sink),
            Format::Logrus => runtime::read(text, sink),
            Format::Bare => self.description.read(text, header.sender != 0, sink),
        }
        if let Some((time, retry_at)) = header.wall_time.zip(retry_at) {
            self.calendar.learn_from_retry(time, retry_at);
        }
        let is_known = has_facts
            || header.is_from_kubelet
            || (header.format == Format::Logrus && runtime::is_runtimes(text));
        if is_known || self.now.is_some() {
            self.is_recognised = true;
            self.ledger.saw(when, &self.calendar);
        }
        if self.ledger.is_full() {
            let (calendar, now) = (&self.calendar, self.now);
            self.ledger.shrink(|ledger, attempts| {
                Unresolved {
                    ledger,
                    calendar,
                    now,
                }
                .is_open(attempts)
            });
        }
    }
}

fn stamp(calendar: &mut Calendar, header: &Header) -> Option<Stamp> {
    match (header.wall_time, header.time) {
        (Some(wall_time), time) => {
            if let Some(time) = time {
                calendar.learn(wall_time, time.instant);
            }
            Some(calendar.stamp(wall_time))
        }
        (None, Some(time)) => {
            if header.format == Format::Logrus {
                calendar.borrow(time);
            }
            Some(Stamp::Exact(time.instant))
        }
        (None, None) => None,
    }
}
