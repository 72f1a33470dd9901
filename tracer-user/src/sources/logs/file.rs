//! The end of a log file, followed across rotation by renaming and by copying and truncating.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use tracer_logs::LogParser;

use super::limits::{Limits, Progress};
use super::place::through_init;

const CHUNK: u64 = 64 << 10;
/// As many of the last bytes that were read are kept. Each line has its own time, so they differ
/// from whatever is written to their place after a truncation.
const MARK: u64 = 1024;

#[derive(Default)]
pub struct FileTail {
    reader: Option<Reader>,
    /// Of the file that was found while its writer ran.
    trusted: Option<Identity>,
}

struct Reader {
    file: File,
    offset: u64,
    mark: Vec<u8>,
}

impl FileTail {
    pub fn trust(&mut self, path: &Path) {
        self.trusted = fs::metadata(path).ok().map(|metadata| identity(&metadata));
    }

    pub fn rewind(&mut self) {
        self.reader = None;
    }

    pub fn read(
        &mut self,
        path: &Path,
        parser: &mut LogParser,
        limits: &Limits,
    ) -> io::Result<Progress> {
        let present = self.open(path);
        let Some(reader) = &mut self.reader else {
            let (file, path) = present?;
            let (reader, progress) = Reader::begin(file, &path, parser, limits)?;
            self.reader = Some(reader);
            return Ok(progress);
        };
        if !reader.is_intact()? {
            // The lines between the last read and the truncation are in the copy.
            let copy = predecessor(path).and_then(|(copy, _)| open_regular(&copy).ok());
            let mut copy = copy.map(|file| Reader {
                file,
                offset: reader.offset,
                mark: reader.mark.clone(),
            });
            let Some(copy) = copy
                .as_mut()
                .filter(|copy| copy.is_intact().unwrap_or(false))
            else {
                return Ok(Progress::Behind);
            };
            if copy.read_on(parser, limits)? == Progress::Behind {
                return Ok(Progress::Behind);
            }
            (reader.offset, reader.mark) = (0, Vec::new());
        }
        let progress = reader.read_on(parser, limits)?;
        // While the path leads nowhere, the writer has the same file open as this reader.
        match present {
            Ok((file, _))
                if progress == Progress::Whole
                    && identity(&file.metadata()?) != identity(&reader.file.metadata()?) =>
            {
                *reader = Reader {
                    file,
                    offset: 0,
                    mark: Vec::new(),
                };
                reader.read_on(parser, limits)
            }
            _ => Ok(progress),
        }
    }

    fn open(&self, path: &Path) -> io::Result<(File, PathBuf)> {
        let again = |path: PathBuf| {
            let file = open_regular(&path).ok()?;
            (Some(identity(&file.metadata().ok()?)) == self.trusted).then_some((file, path))
        };
        match open_regular(path) {
            Ok(file) => Ok((file, path.to_owned())),
            Err(error) => through_init(path).and_then(again).ok_or(error),
        }
    }
}

impl Reader {
    /// Reads the recent part, which may begin in the file before this one.
    fn begin(
        file: File,
        path: &Path,
        parser: &mut LogParser,
        limits: &Limits,
    ) -> io::Result<(Self, Progress)> {
        let mut reader = Self {
            file,
            offset: 0,
            mark: Vec::new(),
        };
        let length = reader.calibrate(parser)?;
        let (start, first_time) = reader.recent_start(parser, limits.since, limits.bytes)?;
        let mut progress = progress_from(start, first_time, limits);
        let is_whole_and_young = start == 0 && first_time.is_none_or(|time| time > limits.since);
        if let Some((earlier, modified)) =
            predecessor(path).filter(|(_, modified)| is_whole_and_young && *modified > limits.since)
        {
            progress = if earlier.extension().is_some_and(|extension| {
                ["gz", "xz", "zst", "bz2"]
                    .iter()
                    .any(|packed| extension == *packed)
            }) {
                Progress::CutAt(Some(modified))
            } else {
                Self::read_earlier(
                    &earlier,
                    parser,
                    limits,
                    limits.bytes.saturating_sub(length),
                )?
            };
            reader.calibrate(parser)?;
        }
        reader.offset = start;
        reader.feed(parser, length)?;
        Ok((reader, progress))
    }

    fn read_earlier(
        path: &Path,
        parser: &mut LogParser,
        limits: &Limits,
        bytes: u64,
    ) -> io::Result<Progress> {
        let mut reader = Self {
            file: open_regular(path)?,
            offset: 0,
            mark: Vec::new(),
        };
        let length = reader.calibrate(parser)?;
        let (start, first_time) = reader.recent_start(parser, limits.since, bytes)?;
        reader.offset = start;
        reader.feed(parser, length)?;
        Ok(progress_from(start, first_time, limits))
    }

    fn bytes(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        (&self.file).seek(SeekFrom::Start(start))?;
        (&self.file).take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The file was last modified when its last line was written, which gives away klog's time
    /// zone. Returns the length at that time.
    fn calibrate(&self, parser: &mut LogParser) -> io::Result<u64> {
        let metadata = self.file.metadata()?;
        let start = metadata.len().saturating_sub(CHUNK);
        if let Some(modified) = modified(&metadata) {
            parser.calibrate(&self.bytes(start, metadata.len() - start)?, modified);
        }
        Ok(metadata.len())
    }

    /// Goes back in ever larger steps to the start of a line that is old enough.
    fn recent_start(
        &self,
        parser: &LogParser,
        since: Timestamp,
        most_bytes: u64,
    ) -> io::Result<(u64, Option<Timestamp>)> {
        let (length, mut size) = (self.file.metadata()?.len(), CHUNK);
        loop {
            let mut start = length.saturating_sub(size.min(most_bytes));
            let head = self.bytes(start, CHUNK)?;
            let cut_line = if start == 0 {
                0
            } else {
                memchr::memchr(b'\n', &head).map_or(head.len(), |end| end + 1)
            };
            start += cut_line as u64;
            let time = parser.first_time(&head[cut_line..]);
            if size >= length.min(most_bytes) || time.is_some_and(|time| time <= since) {
                return Ok((start, time));
            }
            size *= 2;
        }
    }

    fn is_intact(&self) -> io::Result<bool> {
        let length = self.mark.len() as u64;
        Ok(self.bytes(self.offset - length, length)? == self.mark)
    }

    fn read_on(&mut self, parser: &mut LogParser, limits: &Limits) -> io::Result<Progress> {
        let length = self.file.metadata()?.len();
        if length.saturating_sub(self.offset) > limits.bytes {
            return Ok(Progress::Behind);
        }
        if length > self.offset {
            let length = self.calibrate(parser)?;
            self.feed(parser, length)?;
        }
        Ok(Progress::Whole)
    }

    fn feed(&mut self, parser: &mut LogParser, end: u64) -> io::Result<()> {
        while self.offset < end {
            let chunk = self.bytes(self.offset, CHUNK.min(end - self.offset))?;
            if chunk.is_empty() {
                break;
            }
            parser.feed(&chunk);
            self.offset += chunk.len() as u64;
            self.mark = chunk[chunk.len().saturating_sub(MARK as usize)..].to_vec();
        }
        Ok(())
    }
}

fn progress_from(start: u64, first_time: Option<Timestamp>, limits: &Limits) -> Progress {
    if start == 0 || first_time.is_some_and(|time| time <= limits.since) {
        Progress::Whole
    } else {
        Progress::CutAt(first_time)
    }
}

fn modified(metadata: &Metadata) -> Option<Timestamp> {
    metadata.modified().ok()?.try_into().ok()
}

/// Opening a FIFO would wait for a writer.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// The latest file that a rotation made of this one: `kubelet.log.1`, `kubelet.log-20260101` or
/// `kubelet-2026-01-01T00-00-00.000.log`.
pub fn predecessor(path: &Path) -> Option<(PathBuf, Timestamp)> {
    let (name, stem, own) = (
        path.file_name()?.to_str()?,
        path.file_stem()?.to_str()?,
        fs::metadata(path).ok()?,
    );
    let is_rotated = |other: &str| {
        let suffix = other
            .strip_prefix(name)
            .or_else(|| other.strip_prefix(stem))
            .unwrap_or_default();
        matches!(suffix.as_bytes(), [b'.' | b'-', b'0'..=b'9', ..])
    };
    let siblings = fs::read_dir(path.parent()?)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(is_rotated));
    let dated = siblings.filter_map(|entry| {
        let metadata = entry
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file() && has_same_writers(metadata, &own))?;
        Some((entry.path(), modified(&metadata)?))
    });
    dated.max_by_key(|(_, modified)| *modified)
}

#[cfg(unix)]
type Identity = (u64, u64);
#[cfg(windows)]
type Identity = Option<std::time::SystemTime>;

#[cfg(unix)]
fn identity(metadata: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

#[cfg(windows)]
fn identity(metadata: &Metadata) -> Identity {
    metadata.created().ok()
}

/// Others may be able to create files beside a log.
#[cfg(unix)]
fn has_same_writers(sibling: &Metadata, log: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    sibling.uid() == log.uid() && sibling.mode() & 0o022 & !log.mode() == 0
}

/// A file inherits its directory's permissions, and the operator has named that directory.
#[cfg(windows)]
fn has_same_writers(_sibling: &Metadata, _log: &Metadata) -> bool {
    true
}
