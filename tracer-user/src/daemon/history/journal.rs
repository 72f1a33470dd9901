//! A file that grows by whole lines, whatever happens to the disk or the process.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tracer_report::recording::LONGEST_LINE;

/// For a file that only its owner can read: it names other tenants' processes and files.
pub fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

pub struct Journal {
    file: File,
    length: u64,
}

impl Journal {
    /// Cuts off the part of a line that a killed daemon may have left.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = options().open(path)?;
        let mut length = file.metadata()?.len();
        let mut block = [0; 4096];
        while length > 0 {
            let block = &mut block[..length.min(4096) as usize];
            length = file.seek(SeekFrom::Start(length - block.len() as u64))?;
            file.read_exact(block)?;
            if let Some(end) = memchr::memrchr(b'\n', block) {
                length += end as u64 + 1;
                break;
            }
        }
        let mut journal = Self { file, length };
        journal.rewind()?;
        Ok(journal)
    }

    pub fn create(path: &Path) -> io::Result<Self> {
        let file = options().truncate(true).open(path)?;
        Ok(Self { file, length: 0 })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Adds all of the lines, or none.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all(lines) {
            let _ = self.rewind();
            return Err(error);
        }
        self.length += lines.len() as u64;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn rewind(&mut self) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.length))?;
        self.file.set_len(self.length)
    }
}

/// Gives each whole line that begins at `offset` or later. A file that cannot be read has none.
pub fn read(path: &Path, offset: u64, mut visit: impl FnMut(&str)) {
    let mut lines = || -> io::Result<()> {
        let mut file = BufReader::new(File::open(path)?);
        if offset > 0 {
            file.seek(SeekFrom::Start(offset - 1))?;
            file.skip_until(b'\n')?;
        }
        let mut line = Vec::new();
        while (&mut file)
            .take(LONGEST_LINE as u64)
            .read_until(b'\n', &mut line)?
            > 0
        {
            if line.ends_with(b"\n") || file.skip_until(b'\n')? > 0 {
                visit(&String::from_utf8_lossy(&line));
            }
            line.clear();
        }
        Ok(())
    };
    if let Some(error) = lines()
        .err()
        .filter(|error| error.kind() != io::ErrorKind::NotFound)
    {
        tracing::warn!("cannot read {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_cut_anywhere_goes_on_with_whole_lines() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("journal");
        let whole = format!("first\n{}\nlast\n", "x".repeat(9000));
        for end in (0..=whole.len()).filter(|end| end % 512 < 8 || *end > 9000) {
            std::fs::write(&path, &whole[..end]).unwrap();
            let kept = whole[..end].rfind('\n').map_or("", |last| &whole[..=last]);
            let mut read_back = String::new();
            read(&path, 0, |line| read_back += line);
            assert_eq!(read_back, kept);
            Journal::open(&path).unwrap().append(b"new\n").unwrap();
            assert_eq!(
                std::fs::read_to_string(&path).unwrap(),
                format!("{kept}new\n")
            );
        }
    }
}
