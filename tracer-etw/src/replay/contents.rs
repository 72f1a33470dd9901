//! Whether a capture was recorded with the events that a blocked teardown shows in.

use std::fmt;

use crate::etl::Capture;
use crate::event::{Body, FileEvent, Provider, Request};

/// A capture does not say which keywords were on. But nobody opens this many files and closes none.
const OPENS_WITHOUT_A_CLOSE: usize = 8;

/// What a capture lacks, so that its silence says nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    FileEvents,
    /// As with PerfView, which records opens alone.
    Results,
    /// Deletes and renames come with the keyword that closes do.
    Changes,
}

impl Lack {
    pub fn of(capture: &Capture) -> Option<Self> {
        let (mut opens, mut has_results, mut has_changes) = (0, false, false);
        for event in &capture.events {
            match &event.body {
                Body::File(FileEvent::Ended { .. }) => has_results = true,
                Body::File(FileEvent::Began { request, .. }) => match request {
                    Request::Create { .. } => opens += 1,
                    _ => has_changes = true,
                },
                _ => {}
            }
        }
        match (has_results, has_changes) {
            (false, false) if opens == 0 => Some(Self::FileEvents),
            (false, _) => Some(Self::Results),
            (true, false) if opens >= OPENS_WITHOUT_A_CLOSE => Some(Self::Changes),
            (true, _) => None,
        }
    }
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FileEvents => "file events (opens, deletes, renames and their results)",
            Self::Results => "results of file calls (OperationEnd events)",
            Self::Changes => "closes, deletes or renames",
        })
    }
}

/// The commands that record a usable capture, for an administrator's shell.
pub fn recording_commands() -> String {
    let provider = |name, provider: Provider| {
        let (keywords, level) = (provider.keywords(), Provider::LEVEL);
        format!("-p Microsoft-Windows-{name} {keywords:#X} {level}")
    };
    format!(
        "logman start pods -ets -o C:\\pods.etl -bs 256 -nb 64 256 {}\n\
         logman update pods -ets {}\n\
         logman update pods -ets {}\n\
         Start-Sleep 130\n\
         logman stop pods -ets\n",
        provider("Kernel-File", Provider::KernelFile),
        provider("VHDMP", Provider::Vhdmp),
        provider("Kernel-Process", Provider::KernelProcess),
    )
}
