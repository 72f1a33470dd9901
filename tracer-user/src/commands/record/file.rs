//! The file that `record` writes. It is readable after every write, in case podhold is killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use tracer_core::model::Name;
use tracer_core::model::record::Record;

use crate::output::write_json_line;

pub struct RecordingFile {
    name: Name,
    sink: Sink,
}

enum Sink {
    StandardOutput,
    Plain(File),
    Gzip(GzEncoder<File>),
}

pub fn name(path: &Path) -> Name {
    if path == Path::new("-") {
        Name::new("standard output")
    } else {
        Name::new(path.as_os_str().as_encoded_bytes())
    }
}

impl RecordingFile {
    pub fn create(path: &Path) -> Result<Self> {
        let name = name(path);
        let sink = Sink::open(path).with_context(|| format!("cannot create {name}"))?;
        Ok(Self { name, sink })
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.sink, Sink::StandardOutput)
    }

    pub fn write(&mut self, records: &[Record]) -> Result<()> {
        let mut lines = Vec::new();
        for record in records {
            write_json_line(&mut lines, record)?;
        }
        let sink: &mut dyn Write = match &mut self.sink {
            Sink::StandardOutput => &mut io::stdout(),
            Sink::Plain(file) => file,
            Sink::Gzip(encoder) => encoder,
        };
        let written = sink.write_all(&lines).and_then(|()| sink.flush());
        written.with_context(|| format!("cannot write to {}", self.name))
    }

    pub fn finish(self) -> Result<()> {
        // A network file system may tell of a full disk only now. A pipe cannot be synced.
        let sync = |file: File| {
            if file.metadata()?.is_file() {
                file.sync_data()
            } else {
                Ok(())
            }
        };
        let finished = match self.sink {
            Sink::StandardOutput => Ok(()),
            Sink::Plain(file) => sync(file),
            Sink::Gzip(encoder) => encoder.finish().and_then(sync),
        };
        finished.with_context(|| format!("cannot write to {}", self.name))
    }
}

impl Sink {
    fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        // A baseline can take an hour to record, and a repeated command line would end it.
        if fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0) {
            let old = path.with_added_extension("old");
            fs::rename(path, &old)?;
            tracing::info!("the earlier {} is now {}", name(path), name(&old));
        }
        let file = File::create(path)?;
        Ok(match path.extension() {
            Some(extension) if extension == "gz" => {
                Self::Gzip(GzEncoder::new(file, Compression::default()))
            }
            _ => Self::Plain(file),
        })
    }
}
