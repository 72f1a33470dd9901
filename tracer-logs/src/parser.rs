//! From bytes to a digest.

use jiff::Timestamp;
use tracer_core::model::LogWriter;
use tracer_core::node::observation::LogDigest;

use super::calendar::{Calendar, ZonedTime};
use super::envelope;
use super::error_lines::ErrorLines;
use super::operations::Operations;
use super::pasted::Description;
use super::reading::{Reading, stamp};
use super::record::{Format, Header, LONGEST_LINE};
use super::stream::{SHORT_LINE, Stream};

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
            operations: Operations::default(),
            error_lines: ErrorLines::default(),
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
        self.reading.operations.extents.entry(writer).or_default();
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

    /// How many lines were left out because they seem to be a part of a file's name.
    pub fn refused_lines(&self) -> u64 {
        self.streams.iter().map(|stream| stream.guard.refused).sum()
    }

    /// What stands now. More can be fed afterwards.
    pub fn digest(&mut self) -> LogDigest {
        for stream in &mut self.streams {
            stream.pass_wrapped_line(&mut self.reading);
            stream.pass_message(&mut self.reading);
        }
        let unresolved = self.reading.unresolved();
        let mut digest = unresolved.digest();
        unresolved.add_error_lines(&self.reading.error_lines, &mut digest);
        digest
    }
}
