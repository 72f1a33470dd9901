//! A snapshot's file: gzipped JSON that only its owner can read.

use std::fs::{self, File};
use std::io::{self, BufWriter, IntoInnerError, IsTerminal, Read, Write};
use std::path::{self, Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;
use tracer_core::model::Name;
use tracer_diagnosis::{Engine, Scope, Snapshot, SnapshotError};
use tracer_report::recording::{Error, STANDARD_INPUT, decode};

use crate::platform;

/// The largest real snapshot takes a few seconds.
const REPLAY_DEADLINE: Duration = Duration::from_secs(60);

fn name(path: &Path) -> Name {
    Name::new(path.as_os_str().as_encoded_bytes())
}

/// What messages call the snapshot at `path`.
fn origin(path: &Path) -> Name {
    if path == Path::new(STANDARD_INPUT) {
        return Name::new("standard input");
    }
    name(path)
}

/// Replays the snapshot at `path` with the scope that `ask` chooses, and gives `answer`'s result.
///
/// A made-up file can make any rule slow, so the work has a deadline.
pub fn replay<Asked, Answer: Send + 'static>(
    path: &Path,
    ask: impl FnOnce(&Engine) -> Result<(Scope, Asked)> + Send + 'static,
    answer: impl FnOnce(&Engine, Asked) -> Answer + Send + 'static,
) -> Result<Answer> {
    let (snapshot, origin) = (read(path)?, origin(path));
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let replayed = snapshot.replay(ask);
        sender
            .send(replayed.map(|(engine, asked)| answer(&engine, asked)))
            .ok();
    });
    match receiver.recv_timeout(REPLAY_DEADLINE) {
        Ok(Err(error)) if error.is::<SnapshotError>() => {
            Err(error.context(format!("cannot use {origin}")))
        }
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => {
            bail!(
                "cannot use {origin}: its replay takes longer than {}s",
                REPLAY_DEADLINE.as_secs()
            )
        }
        Err(RecvTimeoutError::Disconnected) => bail!("cannot use {origin}: its replay has failed"),
    }
}

fn read(path: &Path) -> Result<Snapshot> {
    let origin = origin(path);
    let bytes: Box<dyn Read + Send> = if path == Path::new(STANDARD_INPUT) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(|| format!("cannot read {origin}"))?)
    };
    let json = match decode(&origin, bytes) {
        Err(Error::Foreign { what, advice, .. }) => {
            bail!("{origin} is {what}, not a snapshot: {advice}")
        }
        decoded => decoded?,
    };
    Snapshot::read(json).with_context(|| format!("cannot use {origin}"))
}

pub enum Destination {
    StandardOutput,
    /// Absolute, since podhold leaves its working directory before it scans.
    File(PathBuf),
}

impl Destination {
    /// Fails now, and not after the scans, if nothing can be saved there.
    pub fn check(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            ensure!(
                !io::stdout().is_terminal(),
                "the file is compressed, and standard output is a terminal: redirect it, or name a file"
            );
            return Ok(Self::StandardOutput);
        }
        let absolute = path::absolute(path).map_err(Into::into).and_then(|path| {
            draft_beside(&path)?;
            Ok(path)
        });
        let absolute: Result<PathBuf> = absolute;
        absolute
            .map(Self::File)
            .with_context(|| format!("cannot create {}", name(path)))
    }

    pub fn name(&self) -> Name {
        match self {
            Self::StandardOutput => Name::new("standard output"),
            Self::File(path) => name(path),
        }
    }

    /// Compresses what `write` writes as it goes, and returns the compressed size.
    pub fn save(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<usize> {
        let compress = |out: &mut dyn Write| -> io::Result<usize> {
            let encoder = GzEncoder::new(Counted { out, bytes: 0 }, Compression::default());
            let mut buffered = BufWriter::new(encoder);
            write(&mut buffered)?;
            let mut counted = buffered
                .into_inner()
                .map_err(IntoInnerError::into_error)?
                .finish()?;
            counted.flush()?;
            Ok(counted.bytes)
        };
        let save = || -> Result<usize> {
            match self {
                Self::StandardOutput => Ok(compress(&mut io::stdout())?),
                Self::File(path) => {
                    let mut draft = draft_beside(path)?;
                    let bytes = compress(&mut draft)?;
                    draft.as_file().sync_data()?;
                    draft.persist(path).map_err(|failure| failure.error)?;
                    Ok(bytes)
                }
            }
        };
        save().with_context(|| format!("cannot write to {}", self.name()))
    }
}

struct Counted<'a> {
    out: &'a mut dyn Write,
    bytes: usize,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out
            .write(bytes)
            .inspect(|written| self.bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A new private file that will take the place of `path`. So whoever could read or has opened an
/// earlier file sees nothing, and a link that appears meanwhile is replaced and not followed.
fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    if let Ok(existing) = fs::symlink_metadata(path) {
        ensure!(
            !existing.is_symlink(),
            "it is a symbolic link, which podhold does not follow"
        );
        ensure!(
            existing.is_file(),
            "it is not a regular file; `-f -` writes to standard output"
        );
    }
    let directory = path.parent().unwrap_or(path);
    let mut drafts = tempfile::Builder::new();
    Ok(drafts
        .prefix(".podhold-snapshot")
        .make_in(directory, platform::create_private_file)?)
}
