//! The helper process's side of a scan.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tracer_core::model::{NodePath, Pid};
use tracer_core::node::layout::{Layer, SCRATCH_DISK};
use tracer_core::node::observation::Usage;

use super::protocol::{HelperReport, Request, SCAN_TIME};
use super::workers;
use crate::live::sys::{disk, file, handle, process, system};
use crate::paths::{Aliases, parse};
use crate::trace::is_disk_file;

/// How long one handle may take. A question about a file or a whole process gets longer.
const HANDLE_JOB_TIMEOUT: Duration = Duration::from_millis(500);
const JOB_TIMEOUT: Duration = Duration::from_secs(2);
/// The share mode of further files stays unknown.
const MAX_PROBES: usize = 1024;

/// Answers the request on standard input. The process has to end afterwards, since threads that
/// hang are left behind.
pub fn serve_scan() -> io::Result<()> {
    let request: Request = serde_json::from_slice(io::read_to_string(io::stdin())?.as_bytes())?;
    let _ = system::enable_debug_privilege();
    let mut scan = Scan {
        wanted: Arc::new(Wanted::of(&request)),
        deadline: Instant::now() + SCAN_TIME,
        held: BTreeSet::new(),
    };
    writeln!(io::stdout())?;
    let listing = request.wants_disks.then(|| scan.list_disks());
    if !request.directories.is_empty() {
        if let Err(error) = scan.processes() {
            scan.send(HelperReport::Failed(error.to_string()));
        }
        scan.probe(listing.and_then(Result::err));
    }
    scan.send(HelperReport::Done);
    Ok(())
}

struct Wanted {
    aliases: Aliases,
    directories: BTreeSet<NodePath>,
    settled: BTreeSet<NodePath>,
    refused: Vec<NodePath>,
}

impl Wanted {
    fn of(request: &Request) -> Self {
        let mut aliases = Aliases::default();
        request
            .aliases
            .iter()
            .for_each(|(alias, real)| aliases.add(parse(alias), parse(real)));
        Self {
            aliases,
            directories: request.directories.iter().map(|path| parse(path)).collect(),
            settled: request.settled.iter().map(|path| parse(path)).collect(),
            refused: request.refused.iter().map(|path| parse(path)).collect(),
        }
    }

    fn path(&self, name: &str) -> Option<String> {
        let path = self.aliases.resolve(name);
        let is_wanted = path
            .ancestors()
            .any(|directory| self.directories.contains(&directory));
        is_wanted.then(|| path.to_text().into_owned())
    }

    fn is_settled(&self, path: &NodePath) -> bool {
        path.ancestors()
            .any(|directory| self.settled.contains(&directory))
    }

    fn of_handle(&self, process: &OwnedHandle, entry: &handle::Entry) -> Option<HelperReport> {
        let copy = handle::duplicate(process, entry.value).ok()?;
        Some(HelperReport::File {
            pid: entry.pid,
            usage: Usage::Handle(Some((entry.value, entry.access))),
            path: self.path(&file::name_on_disk(&copy)?)?,
            is_delete_pending: file::is_delete_pending(&copy),
        })
    }

    fn of_memory(&self, pid: Pid) -> Vec<HelperReport> {
        let program = process::program(pid).and_then(|name| self.path(&name));
        // The walk takes a call for each region, so it waits until a pod is stuck.
        let mapped = if self.settled.is_empty() {
            Vec::new()
        } else {
            process::mapped_files(pid)
        };
        let mut mapped: BTreeSet<String> =
            mapped.iter().filter_map(|name| self.path(name)).collect();
        mapped.retain(|path| {
            program
                .as_ref()
                .is_none_or(|program| parse(program) != parse(path))
        });
        let uses = program
            .into_iter()
            .map(|path| (Usage::Program, path))
            .chain(mapped.into_iter().map(|path| (Usage::Library, path)));
        uses.map(|(usage, path)| HelperReport::File {
            pid,
            usage,
            path,
            is_delete_pending: false,
        })
        .collect()
    }
}

#[derive(Clone)]
enum Probe {
    Deletability(NodePath),
    Users(NodePath),
}

struct Scan {
    wanted: Arc<Wanted>,
    deadline: Instant,
    held: BTreeSet<NodePath>,
}

impl Scan {
    fn send(&mut self, report: HelperReport) {
        if let HelperReport::File { path, .. } = &report {
            self.held.insert(parse(path));
        }
        // If podhold has gone, nobody is left to tell.
        let _ = serde_json::to_string(&report).map(|line| writeln!(io::stdout(), "{line}"));
    }

    /// Returns the jobs that gave no result.
    fn run<
        Job: Clone + Send + Sync + 'static,
        Found: IntoIterator<Item = HelperReport> + Send + 'static,
    >(
        &mut self,
        jobs: Vec<Job>,
        job_timeout: Duration,
        work: impl Fn(&Wanted, &Job) -> Found + Send + Sync + 'static,
    ) -> Vec<Job> {
        let (wanted, limits) = (Arc::clone(&self.wanted), (job_timeout, self.deadline));
        let work = move |job: &Job| work(&wanted, job);
        workers::run(jobs, limits, work, |found| {
            found.into_iter().for_each(|report| self.send(report))
        })
    }

    fn list_disks(&mut self) -> Result<(), String> {
        let mut listing = Err("their list did not come in time".to_owned());
        let wanted = Arc::clone(&self.wanted);
        let work = move |(): &()| {
            let paths = disk::attached().map_err(|error| error.to_string())?;
            let paths = paths.iter().map(|path| wanted.aliases.resolve(path));
            // Others may be on a share.
            let is_pods = |path: &NodePath| {
                Layer::of(path).is_some() || wanted.path(&path.to_text()).is_some()
            };
            Ok(paths
                .filter(is_pods)
                .map(|path| attached_disk(&path, &wanted))
                .collect::<Vec<_>>())
        };
        workers::run(vec![()], (JOB_TIMEOUT, self.deadline), work, |found| {
            listing = found
        });
        listing.map(|disks| disks.into_iter().for_each(|disk| self.send(disk)))
    }

    fn processes(&mut self) -> io::Result<()> {
        let example = File::open(std::env::current_exe()?)?;
        let mut handles = handle::all_like(example.as_handle())?;
        // Another podhold has a copy of each handle for a moment.
        let own_program = process::program(Pid(std::process::id()));
        let mut pids: BTreeSet<Pid> = process::list()?.iter().map(|process| process.pid).collect();
        pids.retain(|pid| own_program.is_none() || process::program(*pid) != own_program);

        let mut opened = HashMap::new();
        let with_files: BTreeSet<Pid> = handles.iter().map(|entry| entry.pid).collect();
        for pid in with_files.intersection(&pids) {
            match process::open_for_handles(*pid) {
                Ok(process) => drop(opened.insert(*pid, process)),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.send(HelperReport::Denied(*pid))
                }
                // It has exited.
                Err(_) => {}
            }
        }
        handles.retain(|entry| opened.contains_key(&entry.pid));
        let missed = self.run(handles, HANDLE_JOB_TIMEOUT, move |wanted, entry| {
            wanted.of_handle(&opened[&entry.pid], entry)
        });
        let mut hung: BTreeSet<Pid> = missed.iter().map(|entry| entry.pid).collect();
        hung.extend(
            self.run(pids.into_iter().collect(), JOB_TIMEOUT, |wanted, pid| {
                wanted.of_memory(*pid)
            }),
        );
        hung.into_iter()
            .for_each(|pid| self.send(HelperReport::Hung(pid)));
        Ok(())
    }

    /// Opens files to ask about them. `unlisted` says why the attached disks are not known.
    fn probe(&mut self, unlisted: Option<String>) {
        let wanted = &self.wanted;
        let layers = wanted
            .directories
            .iter()
            .filter(|directory| Layer::of(directory).is_some());
        let (settled, in_use): (Vec<_>, Vec<_>) =
            layers.partition(|layer| wanted.is_settled(layer));
        let unknown = unlisted
            .clone()
            .filter(|_| !in_use.is_empty())
            .map(HelperReport::DisksUnknown);
        let disks = settled.iter().flat_map(|layer| {
            [
                layer.join(SCRATCH_DISK),
                layer.join("vm").join(SCRATCH_DISK),
            ]
        });
        let held = self
            .held
            .iter()
            .filter(|path| wanted.is_settled(path))
            .take(MAX_PROBES);
        let probes: Vec<Probe> = held
            .cloned()
            .map(Probe::Deletability)
            .chain(
                disks
                    .chain(wanted.refused.iter().cloned())
                    .map(Probe::Users),
            )
            .collect();
        unknown.into_iter().for_each(|unknown| self.send(unknown));
        let missed = self.run(probes, JOB_TIMEOUT, move |wanted, probe| match probe {
            Probe::Deletability(path) => Vec::from_iter(file::deletability(path).map(
                |deletability| HelperReport::Probed {
                    path: path.to_text().into_owned(),
                    deletability,
                },
            )),
            Probe::Users(path) => users(path, wanted, unlisted.as_deref()),
        });
        if let Some(Probe::Deletability(path) | Probe::Users(path)) = missed.first() {
            self.send(HelperReport::Failed(format!(
                "a question about {path} got no answer"
            )));
        }
    }
}

fn users(path: &NodePath, wanted: &Wanted, unlisted: Option<&str>) -> Vec<HelperReport> {
    let own_program = process::program(Pid(std::process::id()));
    let report = |pid| match pid {
        Pid::SYSTEM if is_disk_file(path) => Some(attached_disk(path, wanted)),
        _ if process::program(pid) == own_program => None,
        _ => Some(HelperReport::User {
            pid,
            path: path.to_text().into_owned(),
        }),
    };
    match (file::users(path), unlisted) {
        (Ok(pids), _) => pids.into_iter().filter_map(report).collect(),
        (Err(error), Some(reason))
            if is_disk_file(path) && error.kind() != io::ErrorKind::NotFound =>
        {
            vec![HelperReport::DisksUnknown(reason.to_owned())]
        }
        (Err(_), _) => Vec::new(),
    }
}

fn attached_disk(path: &NodePath, wanted: &Wanted) -> HelperReport {
    // From its directory's entry, so that the file is not opened.
    let created = || {
        let mut entries = file::os_path(&path.parent()?).read_dir().ok()?.flatten();
        let entry = entries.find(|entry| {
            entry
                .file_name()
                .as_encoded_bytes()
                .eq_ignore_ascii_case(path.file_name())
        })?;
        Timestamp::try_from(entry.metadata().ok()?.created().ok()?).ok()
    };
    HelperReport::Disk {
        path: path.to_text().into_owned(),
        created: wanted.path(&path.to_text()).and_then(|_| created()),
    }
}
