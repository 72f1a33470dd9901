//! Telling a busy server from a hung one: the threads that wait for a busy one wake.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use tracer_core::model::Pid;
use tracer_core::node::mount::Device;
use tracer_core::node::observation::WaitingCall;

use crate::host::mounts::NodeMounts;
use crate::host::procfs::{self, Task};

/// A scan watches a thread that it finds waiting for up to 100 ms, unless the last scan found it too.
const SAMPLES: usize = 10;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiter {
    thread: Pid,
    device: Device,
    sleeps: u64,
}

/// The threads that waited for a server in the last scan.
#[derive(Default)]
pub struct ServerWaiters(BTreeSet<Waiter>);

impl Waiter {
    /// A signal wakes it too, and then stays pending for as long as the call goes on.
    fn has_had_answer(&self) -> bool {
        let Ok(status) = Task::process(self.thread).read("status") else {
            return false;
        };
        let is_clear = |set| procfs::field::<u64>(&status, set) == Some(0);
        let sleeps = procfs::field::<u64>(&status, "voluntary_ctxt_switches");
        sleeps.is_some_and(|sleeps| sleeps > self.sleeps)
            && is_clear("SigPnd")
            && is_clear("ShdPnd")
    }
}

impl ServerWaiters {
    pub fn mark_answering(&mut self, node: &NodeMounts, calls: &mut [WaitingCall]) {
        let waiter = |call: &WaitingCall| {
            let mount = node.mounts.containing(node.fs.namespace, &call.path)?;
            call.awaits_server.then_some(Waiter {
                thread: call.thread,
                device: mount.device,
                sleeps: call.sleeps,
            })
        };
        let answered = |waiters: &BTreeSet<Waiter>| -> Vec<Device> {
            let woken = waiters.iter().filter(|waiter| waiter.has_had_answer());
            woken.map(|waiter| waiter.device).collect()
        };
        let present: BTreeSet<Waiter> = calls.iter().filter_map(waiter).collect();
        let mut answering = BTreeSet::from_iter(answered(&self.0));
        let mut unsure = &present - &self.0;
        for _ in 0..SAMPLES {
            unsure.retain(|waiter| !answering.contains(&waiter.device));
            if unsure.is_empty() {
                break;
            }
            thread::sleep(SAMPLE_INTERVAL);
            answering.extend(answered(&unsure));
        }
        for call in calls {
            call.is_server_answering =
                waiter(call).is_some_and(|waiter| answering.contains(&waiter.device));
        }
        self.0 = present;
    }
}
