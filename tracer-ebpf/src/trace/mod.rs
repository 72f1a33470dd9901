//! The attached probes, as a stream of observations.

mod decode;
mod errno;
mod losses;
mod roots;
mod views;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use aya::programs::RawTracePoint;
use aya_log::EbpfLogger;
use rustix::event::{PollFd, PollFlags, Timespec};
use tracer_core::observation::Observation;
use tracer_core::record::AttachMode;
use tracer_core::source::Tracer;

use self::decode::Decoder;
use self::losses::Losses;
use self::roots::Filter;
pub(crate) use self::views::spell;
use crate::bpf::{Kernel, LoadError, Object, Purpose};
use crate::clock;
use crate::node::Node;

/// Each is named for its tracepoint. `sys_exit` comes before `sys_enter`, so that
/// no call is entered whose exit goes unseen.
const PROGRAMS: [&str; 6] = [
    "sys_exit",
    "sys_enter",
    "signal_generate",
    "sched_process_exit",
    "cgroup_mkdir",
    "cgroup_rmdir",
];
const BATCH: usize = 1024;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Probes {
    node: Arc<Node>,
    /// `None` once detached.
    object: Option<Object>,
    ring: RingBuf<MapData>,
    logger: EbpfLogger<&'static dyn log::Log>,
    filter: Filter,
    decoder: Decoder,
    losses: Losses,
    last_upkeep: Instant,
}

impl Probes {
    /// Returns once the probes have been seen to fire.
    pub fn attach(node: Arc<Node>) -> Result<Self, LoadError> {
        let mut object = Kernel::read()?.load(Purpose::Trace)?;
        let mut descriptors = Vec::new();
        for name in PROGRAMS {
            let failed = |error| LoadError::of_program(name, error);
            let program: &mut RawTracePoint = object.program(name)?;
            program.load().map_err(failed)?;
            descriptors.push(program.fd().map_err(failed)?.as_fd().as_raw_fd());
        }
        for name in PROGRAMS {
            let attached = object.program::<RawTracePoint>(name)?.attach(name);
            attached.map_err(|error| {
                LoadError::during(format!("attach to the tracepoint {name}"), error)
            })?;
        }
        Ok(Self {
            ring: object.take_map("EVENTS")?,
            logger: EbpfLogger::init(&mut object.0)
                .map_err(|error| LoadError::during("read the probes' log", error))?,
            filter: Filter::new(&mut object, &node)?,
            decoder: Decoder::new(Arc::clone(&node)),
            losses: Losses::new(object.take_map("LOST")?, descriptors),
            object: Some(object),
            node,
            last_upkeep: Instant::now(),
        })
    }

    /// Returns whether there was an event.
    fn read_batch(&mut self, events: &mut Vec<Observation>) -> bool {
        for count in 0..BATCH {
            let Some(event) = self.ring.next() else {
                return count > 0;
            };
            self.decoder.decode(&event, &self.filter.roots, events);
        }
        true
    }

    fn keep_up(&mut self, events: &mut Vec<Observation>) {
        self.last_upkeep = Instant::now();
        self.losses.report(events);
        self.logger.flush();
        self.decoder.release_umounts(Some(clock().moment), events);
        self.decoder.views.expire();
        if let Err(error) = self.filter.refresh(&self.node) {
            tracing::warn!("some calls may go unseen: {error}");
        }
    }
}

impl Tracer for Probes {
    fn attach_mode(&self) -> AttachMode {
        AttachMode::Tracepoint
    }

    fn poll(&mut self, timeout: Duration, events: &mut Vec<Observation>) {
        if !self.read_batch(events) {
            let mut sources = [self.ring.as_fd(), self.filter.watches.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            // It fails only when a signal interrupts it.
            let _ = rustix::event::poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
            self.read_batch(events);
        }
        self.filter.admit_new_pods();
        if self.last_upkeep.elapsed() >= UPKEEP_INTERVAL {
            self.keep_up(events);
        }
    }

    fn finish(&mut self, events: &mut Vec<Observation>) {
        self.losses.report(events);
        self.object = None;
        while self.read_batch(events) {}
        self.decoder.release_umounts(None, events);
    }
}
