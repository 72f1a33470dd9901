//! Whether each decoder reads from the self-test's capture what the self-test staged.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use strum::VariantArray;
use tracer_etw::etl::Capture;
use tracer_etw::event::{Body, DiskEvent, FileEvent, ProcessEvent, Request, Status};

use super::roles::{HELD_FILE, HOLDER};
use crate::selfcheck::Check;

/// The extension that the staged layer is renamed to.
pub const RENAMED: &str = "removing";
const NAME: &str = "capture";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, VariantArray)]
enum Decoder {
    Create,
    Cleanup,
    OperationEnd,
    DeletePath,
    RenamePath,
    ProcessStart,
    ProcessStop,
    VhdAttach,
    VhdDetach,
}

pub fn check(path: &Path) -> Check {
    let capture = match File::open(path).map_err(Into::into).and_then(Capture::read) {
        Ok(capture) => capture,
        Err(error) => return Check::failed(NAME, format!("{}: {error}", path.display())),
    };
    let seen = decoded(&capture);
    let missing: Vec<_> = Decoder::VARIANTS
        .iter()
        .filter(|it| !seen.contains(it))
        .collect();
    let (file, count, malformed) = (
        path.display(),
        capture.events.len(),
        capture.malformed_count,
    );
    if missing.is_empty() && malformed == 0 {
        Check::ok(
            NAME,
            format!("{file} has {count} events, and each decoder read what was staged"),
        )
    } else {
        Check::failed(
            NAME,
            format!(
                "{file} has {count} events and {malformed} that cannot be decoded; these were staged and not found: {missing:?}"
            ),
        )
    }
}

fn decoded(capture: &Capture) -> HashSet<Decoder> {
    use Decoder::*;
    let mut objects = HashSet::new();
    let mut read = |body: &Body| {
        let path = body.path().unwrap_or_default().to_ascii_lowercase();
        let (is_file, is_disk) = (path.ends_with(HELD_FILE), path.ends_with("sandbox.vhdx"));
        Some(match body {
            Body::File(FileEvent::Began {
                object, request, ..
            }) => match request {
                Request::Create { .. } if is_file => {
                    objects.insert(*object);
                    Create
                }
                Request::Cleanup if objects.contains(object) => Cleanup,
                Request::Delete { .. } if is_file => DeletePath,
                Request::Rename { .. } if path.ends_with(RENAMED) => RenamePath,
                _ => return None,
            },
            Body::File(FileEvent::Ended {
                status: Status::SHARING_VIOLATION,
                ..
            }) => OperationEnd,
            Body::Process(ProcessEvent::Started { name, .. }) if name.as_str() == HOLDER => {
                ProcessStart
            }
            // The event has room for only the start of a name.
            Body::Process(ProcessEvent::Stopped { name, .. })
                if name.as_str().len() > 8 && HOLDER.starts_with(name.as_str()) =>
            {
                ProcessStop
            }
            Body::Disk(DiskEvent::Attached { .. }) if is_disk => VhdAttach,
            Body::Disk(DiskEvent::Detached { .. }) if is_disk => VhdDetach,
            _ => return None,
        })
    };
    capture
        .events
        .iter()
        .filter_map(|event| read(&event.body))
        .collect()
}

#[cfg(test)]
mod tests {
    use tracer_etw::synthetic::{SERVER_2022, SHARE_READ_WRITE, Script};

    use super::*;

    #[test]
    fn each_decoder_needs_its_own_event() {
        let mut script = Script::new(SERVER_2022);
        let (file, disk) = (format!(r"C:\p\{HELD_FILE}"), r"C:\l\sandbox.vhdx");
        let count = |script: &Script| decoded(&Capture::read(&script.capture()[..]).unwrap()).len();
        script.start(8, 4, HOLDER);
        let object = script.open(8, &file, SHARE_READ_WRITE);
        script.refuse(12, &file, Status::SHARING_VIOLATION);
        assert_eq!(count(&script), 3);
        script.close(8, object);
        script.exit(8, HOLDER);
        script.remove(12, &file, Status::SUCCESS);
        script.attach(12, disk);
        script.detach(12, disk);
        script.rename(12, r"C:\l", r"C:\l.removing", Status::SUCCESS);
        assert_eq!(count(&script), Decoder::VARIANTS.len());
    }
}
