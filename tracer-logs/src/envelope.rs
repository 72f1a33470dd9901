//! Takes off what surrounds a message: klog's header, logrus's fields, syslog's prefix, JSON, and
//! the marks of a quotation. The envelope that begins first is the line's own; any later one is text.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::calendar::{self, WallTime, ZonedTime};
use super::record::{Format, Header, Line};
use super::{json, scan};

/// Prefixes are shorter than this, even with a long host name and a file name from grep.
const LONGEST_PREFIX: usize = 320;

/// A log shipper may wrap the journal's JSON in its own.
const MOST_WRAPPERS: usize = 2;

pub fn open(line: &str) -> Line<'_> {
    open_within(line, 0)
}

fn open_within(line: &str, wrappers: usize) -> Line<'_> {
    let line = line.trim_end_matches(|end: char| {
        end.is_ascii_whitespace() || matches!(end, '`' | '\0' | '\x1a')
    });
    if let Some(Cow::Owned(text)) = journal_field(line).filter(|_| wrappers == 0) {
        return unwrap(&text, None, 1);
    }
    let bytes = line.as_bytes();
    for at in 0..bytes.len().min(LONGEST_PREFIX) {
        let found = match bytes[at..] {
            [b'I' | b'W' | b'E' | b'F', b'0' | b'1', ..] => klog(&line[..at], &line[at..]),
            [b'E' | b'W' | b'I', _, _, _, b'[', ..] => logrus_on_terminal(&line[at..]),
            [b't', b'i', b'm', b'e', b'=', ..] | [b'l', b'e', b'v', b'e', b'l', b'=', ..] => {
                logrus(&line[at..])
            }
            [b'{', b'"', ..] | [b'{', b' ', b'"', ..] => match json::open(&line[at..]) {
                Some(json::Opened::Message(line)) => Some(line),
                Some(json::Opened::Wrapped { text, time }) if wrappers < MOST_WRAPPERS => {
                    return unwrap(&text, time, wrappers + 1);
                }
                _ => break,
            },
            _ => None,
        };
        if let Some(mut found) = found {
            read_prefix(&line[..at], &mut found.header);
            return found;
        }
    }
    bare(line)
}

/// A line that the journal or Docker has stored in JSON.
fn unwrap(text: &str, time: Option<ZonedTime>, wrappers: usize) -> Line<'static> {
    let Line { mut header, text } = open_within(text, wrappers);
    header.time = header.time.or(time);
    Line {
        header,
        text: text.into_owned().into(),
    }
}

/// `E0323 15:21:54.711806    1592 pod_workers.go:186] `, from
/// <https://github.com/kubernetes/klog/blob/v2.130.1/internal/buffer/buffer.go>.
fn klog<'a>(prefix: &str, line: &'a str) -> Option<Line<'a>> {
    const KUBELET_FILES: [&str; 8] = [
        "kube",
        "reconciler",
        "pod_",
        "operation_",
        "nestedpending",
        "remote_",
        "status_manager",
        "eviction_",
    ];
    let (wall_time, rest) = WallTime::parse(&line[1..])?;
    let rest = rest.trim_start();
    let (pid, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let end = rest.bytes().take(100).position(|byte| byte == b']')?;
    let (file, text) = (rest[..end].trim_start(), rest[end + 1..].trim_ascii_start());
    let header = Header {
        format: Format::Klog,
        wall_time: Some(wall_time),
        pid: pid.parse().ok(),
        is_complaint: !line.starts_with('I'),
        is_from_kubelet: KUBELET_FILES.iter().any(|start| file.starts_with(start)),
        is_in_column: is_event_log_row(prefix),
        ..Header::default()
    };
    // The line is itself a quoted string, as in a log shipper's export.
    let text = if prefix.ends_with('"') && scan::is_escaped(text) {
        scan::unescape(text.trim_end_matches(',').strip_suffix('"').unwrap_or(text))
    } else {
        text.into()
    };
    Some(Line { header, text })
}

/// `39707 Sep 21 10:04  Error  kubelet  0 `, as `Get-EventLog` prints it, or `Message : `.
fn is_event_log_row(prefix: &str) -> bool {
    !prefix.is_empty()
        && (prefix.ends_with(" 0 ")
            || prefix.ends_with(" : ")
            || scan::contains_any(prefix, &[" Error ", " Information ", " Warning "]))
}

fn logrus(line: &str) -> Option<Line<'_>> {
    let (time, rest) = match line.strip_prefix("time=") {
        Some(time) => scan::string(time).map(|(time, rest)| (ZonedTime::parse(time), rest))?,
        None => (None, line),
    };
    let rest = rest.trim_ascii_start();
    let header = Header {
        format: Format::Logrus,
        time,
        ..Header::default()
    };
    rest.starts_with("level=").then(|| Line {
        header,
        text: rest.into(),
    })
}

/// `ERRO[2018-12-03T21:09:23.488Z] message  error="..."`.
fn logrus_on_terminal(line: &str) -> Option<Line<'static>> {
    let rest = ["ERRO[", "WARN[", "INFO["]
        .iter()
        .find_map(|level| line.strip_prefix(level))?;
    let time = Some(ZonedTime::parse(rest)?);
    let rest = scan::after(rest, "] ")?;
    let (message, fields) = rest.split_at(scan::find(rest, " error=").unwrap_or(rest.len()));
    Some(Line {
        header: Header {
            format: Format::Logrus,
            time,
            ..Header::default()
        },
        text: format!("msg={:?}{fields}", message.trim_end()).into(),
    })
}

/// syslog's own time is not used: it has no year either, and its month may be in any language.
fn read_prefix(prefix: &str, header: &mut Header) {
    if prefix.is_empty() {
        return;
    }
    header.time = header
        .time
        .or_else(|| ZonedTime::parse(without_quotation(prefix).trim_start()));
    if let Some((sender, _)) = split_syslog(prefix) {
        header.sender = fingerprint(sender);
    }
}

fn fingerprint(sender: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    sender.hash(&mut hasher);
    hasher.finish()
}

/// Splits `<date> 15:48:02 host k3s[888]: text` into `host k3s[888]` and the text.
fn split_syslog(line: &str) -> Option<(&str, &str)> {
    let time_of_day = after_time_of_day(scan::head(line, 100));
    let rest = &line[time_of_day.or_else(|| after_seconds(line))?..];
    let (_zone, rest) = scan::head(rest, LONGEST_PREFIX)
        .split_once(' ')
        .map(|(zone, _)| rest.split_at(zone.len() + 1))?;
    let (sender, text) = rest.split_at(memchr::memchr(
        b':',
        scan::head(rest, LONGEST_PREFIX).as_bytes(),
    )?);
    let text = &text[1..];
    // `dmesg` has a time in brackets, and then a message that may have a colon of its own.
    let spaces = sender.bytes().filter(|byte| *byte == b' ').count();
    let is_sender = spaces <= 2 && (spaces > 0 || time_of_day.is_some()) && !sender.contains("] ");
    is_sender.then(|| (sender, text.strip_prefix(' ').unwrap_or(text)))
}

/// Where the first `15:48:02` ends, with any fraction.
pub fn after_time_of_day(text: &str) -> Option<usize> {
    let mut colons = memchr::memchr_iter(b':', text.as_bytes());
    let (_, rest) =
        colons.find_map(|colon| calendar::time_of_day(text.get(colon.checked_sub(2)?..)?))?;
    Some(text.len() - rest.len())
}

/// Where the `[  812.123456]` or `1700000000.123456` ends with which the line begins.
pub fn after_seconds(line: &str) -> Option<usize> {
    let is_digit = |character: char| character.is_ascii_digit();
    let number = line.strip_prefix('[').map_or(line, str::trim_ascii_start);
    let fraction = number
        .strip_prefix(is_digit)?
        .trim_start_matches(is_digit)
        .strip_prefix('.')?;
    let rest = fraction.trim_start_matches(is_digit);
    (fraction.len() - rest.len() == 6).then_some(line.len() - rest.len())
}

/// The message in one line of `journalctl -o verbose`, `export` or `json-pretty`.
fn journal_field(line: &str) -> Option<Cow<'_, str>> {
    let field = line.trim_ascii_start();
    match field.strip_prefix("\"MESSAGE\" : ") {
        Some(value) => Some(scan::unescape(scan::string(value)?.0)),
        None => field.strip_prefix("MESSAGE=").map(Cow::from),
    }
}

fn without_quotation(mut line: &str) -> &str {
    line = line.trim_start_matches(['\u{feff}', '`']);
    // " >" ends a block of klog's, and is no quotation.
    while let Some(rest) = line.strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

fn bare(line: &str) -> Line<'_> {
    let (mut header, line) = (Header::default(), without_quotation(line));
    if let Some(text) = journal_field(line) {
        return Line { header, text };
    }
    let mut text = line;
    if let Some((sender, rest)) = split_syslog(line) {
        (header.sender, text) = (fingerprint(sender), rest);
        header.time = ZonedTime::parse(line);
    }
    Line {
        header,
        text: text.into(),
    }
}

/// The rest of a line of a block that klog has indented, whatever that rest looks like.
pub fn block_line(line: &str, sender: u64) -> Option<Cow<'_, str>> {
    let line = line.trim_end_matches(['\r', '\n']);
    let is_indented = |text: &str| {
        ["\t", "#011", " >", "    "]
            .iter()
            .any(|mark| text.starts_with(mark))
    };
    if is_indented(line) && sender == 0 {
        return Some(line.into());
    }
    if let Some(json::Opened::Wrapped { text, .. }) = json::open(line) {
        return is_indented(&text).then(|| text.trim_end().to_owned().into());
    }
    let Line { header, text } = bare(line);
    (header.sender == sender && is_indented(&text)).then_some(text)
}

/// Takes out the escape sequences that set colours.
pub fn without_colours(line: &str) -> Cow<'_, str> {
    if memchr::memchr(0x1b, line.as_bytes()).is_none() {
        return line.into();
    }
    let mut parts = line.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|code: char| code.is_ascii_digit() || code == ';');
        plain.push_str(rest.strip_prefix(['m', 'K']).unwrap_or(rest));
    }
    plain.into()
}
