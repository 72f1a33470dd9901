//! Keeps out lines that a pod has forged.
//!
//! klog escapes nothing in a plain message, so a file's name or a hook's output with a line break
//! in it comes out as further lines, which can look exactly like kubelet's. What their author
//! lacks is kubelet's pid and the time. So lines that follow such a message and are out of step
//! with it are held back. If kubelet then goes on in step, they were part of the message.
//! If it does not, they are another log or a restarted kubelet.

use jiff::SignedDuration;

use super::calendar::WallTime;
use super::record::{Format, Record};
use super::{reason, scan};

/// kubelet's threads take the time before they take the log's lock.
const DISORDER: SignedDuration = SignedDuration::from_secs(2);
/// kubelet logs again when it retries a volume, at most 2m2s later.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(180);
/// Less than kubelet logs when it starts, and twice the longest path that a system call takes.
const DOUBTFUL_BYTES: usize = 8 << 10;
const MOST_HELD_BYTES: usize = 1 << 20;
const MOST_CARRIERS: usize = 4;
/// Counted for a header, so that empty messages fill the limits too.
const HEADER_BYTES: usize = 50;

/// A message that may quote a pod.
#[derive(Clone, Copy, Debug)]
struct Carrier {
    sender: u64,
    pid: u32,
    time: WallTime,
    /// It names a file inside a volume. The whole message then ends with an errno's text.
    names_file: bool,
    is_unfinished: bool,
    /// How many records were held when it came.
    held: usize,
}

impl Carrier {
    fn of(record: &Record, held: usize) -> Option<Self> {
        let (header, text) = (&record.header, record.text.as_str());
        if !record.is_plain() || !(header.is_complaint || scan::head(text, 20).contains("probe")) {
            return None;
        }
        let names_file = names_file_in_volume(text);
        Some(Self {
            sender: header.sender,
            pid: header.pid?,
            time: header.wall_time?,
            names_file,
            is_unfinished: names_file && !reason::ends_with_errno(text),
            held,
        })
    }

    fn is_in_step(&self, record: &Record) -> bool {
        let is_timely = |time: WallTime| {
            let later = time.since(self.time);
            later >= -DISORDER && (!self.names_file || later <= LONGEST_SILENCE)
        };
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
    carriers: Vec<Carrier>,
    held: Vec<Record>,
    held_bytes: usize,
    last_line_ends_with_errno: bool,
    /// How many records were left out as forged.
    pub refused: u64,
}

impl Guard {
    /// Passes the record on now, later or never.
    pub fn admit(&mut self, record: &Record, pass: &mut impl FnMut(&Record)) {
        if self.is_unrelated(record) {
            return pass(record);
        }
        if let Some(index) = self
            .carriers
            .iter()
            .rposition(|carrier| carrier.is_in_step(record))
        {
            self.refuse_from(self.carriers[index].held);
            self.carriers.truncate(index);
        }
        if self.held_bytes > MOST_HELD_BYTES {
            self.carriers.clear();
        }
        if self.carriers.is_empty() {
            self.release(pass);
            pass(record);
        } else {
            self.held_bytes += HEADER_BYTES + record.text.len();
            self.held.push(record.clone());
        }
        if let Some(carrier) = Carrier::of(record, self.held.len()) {
            self.carriers.truncate(MOST_CARRIERS - 1);
            self.carriers.push(carrier);
        }
    }

    /// Whether it cannot be a part of the first carrier, or is hardly worth forging.
    fn is_unrelated(&self, record: &Record) -> bool {
        self.carriers.first().is_some_and(|carrier| {
            let is_from_another = carrier.sender != 0 && carrier.sender != record.header.sender;
            // The runtime's lines have no pid to go by, and people merge the two logs.
            is_from_another || (record.header.format == Format::Logrus && !carrier.names_file)
        })
    }

    /// Whether the lines that come now may be the rest of a file's name.
    pub fn is_watching(&self) -> bool {
        self.carriers
            .first()
            .is_some_and(|carrier| carrier.names_file)
    }

    /// Notes how a line ends, whatever it is.
    pub fn saw(&mut self, line: &str) {
        if self.is_watching() && !line.trim().is_empty() {
            self.last_line_ends_with_errno = reason::ends_with_errno(line);
        }
    }

    fn refuse_from(&mut self, index: usize) {
        for record in self.held.drain(index..) {
            self.held_bytes -= HEADER_BYTES + record.text.len();
            self.refused += 1;
        }
    }

    fn release(&mut self, pass: &mut impl FnMut(&Record)) {
        self.held.drain(..).for_each(|record| pass(&record));
        self.held_bytes = 0;
    }

    /// The held records that count if the log ends here. A log that is followed has one writer,
    /// so there nothing but a restart explains them.
    pub fn credible(&self, is_live: bool) -> &[Record] {
        let is_doubtful = self.carriers.first().is_some_and(|carrier| {
            let may_go_on = is_live
                || carrier.is_unfinished
                || (carrier.names_file && self.last_line_ends_with_errno);
            may_go_on && self.held_bytes <= DOUBTFUL_BYTES
        });
        if is_doubtful { &[] } else { &self.held }
    }

    /// At the end of a file.
    pub fn finish(&mut self, pass: &mut impl FnMut(&Record)) {
        self.refuse_from(self.credible(false).len());
        self.release(pass);
        self.carriers.clear();
    }
}
