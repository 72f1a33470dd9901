//! Where `--html` and `--markdown` write.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::output::{Format, Output};
use tracer_report::recording::{Error, Reader};
use tracer_report::report::name;

pub struct Pages {
    pub html: Option<Page>,
    pub markdown: Option<Page>,
}

#[derive(PartialEq)]
pub enum Page {
    StandardOutput,
    File(PathBuf),
}

impl Pages {
    pub fn check(html: Option<&Path>, markdown: Option<&Path>, format: Format) -> Result<Self> {
        let page = |path: Option<&Path>, option| path.map(|path| Page::at(path, option));
        let pages = Self {
            html: page(html, "--html").transpose()?,
            markdown: page(markdown, "--markdown").transpose()?,
        };
        ensure!(
            pages.html.is_none() || pages.html != pages.markdown,
            "--html and --markdown cannot write to the same place"
        );
        ensure!(
            format == Format::Text || !pages.takes_standard_output(),
            "-o json takes standard output: give the page a file"
        );
        Ok(pages)
    }

    pub fn takes_standard_output(&self) -> bool {
        [&self.html, &self.markdown].contains(&&Some(Page::StandardOutput))
    }
}

impl Page {
    /// Refuses a recording: in `report --html *.jsonl`, the first one is the option's value.
    fn at(path: &Path, option: &str) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        ensure!(
            !is_recording(path),
            "{} is a recording, and {option} would overwrite it: give {option} a file of its own",
            name(path)
        );
        Ok(Self::File(path.to_owned()))
    }

    pub fn write(&self, page: &str, out: &mut Output) -> Result<()> {
        match self {
            Self::StandardOutput => out.narration(page),
            Self::File(path) => {
                fs::write(path, page).with_context(|| format!("cannot write {}", name(path)))
            }
        }
    }
}

fn is_recording(path: &Path) -> bool {
    let starts_with_record = |mut reader: Reader| match reader.next() {
        Some(Ok(_)) => true,
        Some(Err(Error::Line { .. })) => reader.line().starts_with("{\"schema\""),
        _ => false,
    };
    path.is_file() && Reader::open(path).is_ok_and(starts_with_record)
}
