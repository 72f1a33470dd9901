//! Keeps the rest of a file's name from being read as further lines of a saved log.
//!
//! klog escapes nothing in a plain message, so a name with line breaks in it comes out as lines
//! that can look exactly like kubelet's. Such a message breaks off in the middle of the path, and
//! a later line ends it with an errno's text. Only what lies between those two is left out.
//!
//! A pod has other ways to add a line, and no filter on text catches them all. On a node, each
//! line is therefore read, and what it claims is checked against the node.

use jiff::SignedDuration;

use super::calendar::WallTime;
use super::record::Record;
use super::{reason, scan};

/// kubelet's threads take the time before they take the log's lock.
const DISORDER: SignedDuration = SignedDuration::from_secs(2);
/// kubelet logs again when it retries a volume, at most 2m2s later.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(180);
/// Twice the longest path that a system call takes.
const MOST_HELD_BYTES: usize = 8 << 10;
/// Counted for a header, so that empty messages fill the limit too.
const HEADER_BYTES: usize = 50;

/// A message that breaks off in the name of a file in a volume.
#[derive(Clone, Copy, Debug)]
struct Unfinished {
    sender: u64,
    pid: u32,
    time: WallTime,
}

impl Unfinished {
    fn of(record: &Record) -> Option<Self> {
        let (header, text) = (&record.header, record.text.as_str());
        let breaks_off = record.is_plain()
            && header.is_complaint
            && names_file_in_volume(text)
            && !reason::ends_with_errno(text);
        breaks_off.then_some(Self {
            sender: header.sender,
            pid: header.pid?,
            time: header.wall_time?,
        })
    }

    /// Whether the same kubelet has written this next. A file's owner knows neither its pid nor
    /// the time.
    fn is_followed_by(&self, record: &Record) -> bool {
        let is_timely =
            |time: WallTime| (-DISORDER..=LONGEST_SILENCE).contains(&time.since(self.time));
        record.header.pid == Some(self.pid) && record.header.wall_time.is_some_and(is_timely)
    }
}

fn names_file_in_volume(text: &str) -> bool {
    let Some(path) = scan::after(text, "/volumes/kubernetes.io~") else {
        return false;
    };
    let path = path.split([' ', '\n']).next().unwrap_or_default();
    // A CSI volume's files are one level further down, in `mount`.
    path.matches('/').count() >= if path.starts_with("csi/") { 3 } else { 2 }
}

#[derive(Debug, Default)]
pub struct Guard {
    unfinished: Option<Unfinished>,
    held: Vec<Record>,
    held_bytes: usize,
    /// A line without a header has ended the message.
    has_end: bool,
    /// How many records were left out.
    pub refused: u64,
}

impl Guard {
    /// Passes the record on now, later or never.
    pub fn admit(&mut self, record: &Record, pass: &mut impl FnMut(&Record)) {
        match self.unfinished {
            Some(message) if message.sender != record.header.sender => return pass(record),
            Some(message) if message.is_followed_by(record) => {
                self.has_end |= self
                    .held
                    .last()
                    .is_some_and(|it| reason::ends_with_errno(&it.text));
            }
            Some(_) if self.held_bytes <= MOST_HELD_BYTES => {
                self.held_bytes += HEADER_BYTES + record.text.len();
                return self.held.push(record.clone());
            }
            _ => self.has_end = false,
        }
        self.finish(pass);
        pass(record);
        self.unfinished = Unfinished::of(record);
    }

    /// Whether the lines that come now may be the rest of a file's name.
    pub fn is_watching(&self) -> bool {
        self.unfinished.is_some()
    }

    pub fn saw_bare_line(&mut self, line: &str) {
        self.has_end |= self.is_watching() && reason::ends_with_errno(line);
    }

    /// Ends the message, and what is held with it.
    pub fn finish(&mut self, pass: &mut impl FnMut(&Record)) {
        if std::mem::take(&mut self.has_end) {
            self.refused += self.held.drain(..).count() as u64;
        }
        self.held.drain(..).for_each(|record| pass(&record));
        (self.unfinished, self.held_bytes) = (None, 0);
    }
}
