//! Running a command in a child, so that podhold can exit although a thread cannot.
//!
//! A process has not ended while one of its threads sleeps on a stalled disk: a shell goes on
//! waiting for it, and so does a reader of its output.

/// Windows ends a process whatever its threads wait for.
#[cfg(windows)]
pub fn in_worker(command: impl FnOnce() -> u8) -> u8 {
    command()
}

#[cfg(target_os = "linux")]
pub use self::linux::in_worker;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{self, PipeReader, Read, Write};
    use std::os::fd::AsRawFd;
    use std::sync::atomic::{AtomicI32, Ordering};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::process::{
        Pid, PidfdFlags, Signal, WaitOptions, pidfd_open, set_parent_process_death_signal, waitpid,
    };

    const TIME_TO_EXIT: Timespec = Timespec {
        tv_sec: 0,
        tv_nsec: 500_000_000,
    };

    static WORKER: AtomicI32 = AtomicI32::new(0);

    /// Returns the command's exit status. No other thread may have been started.
    pub fn in_worker(command: impl FnOnce() -> u8) -> u8 {
        let Ok((reader, mut writer)) = io::pipe() else {
            return command();
        };
        // SAFETY: there is no other thread, whose locks the child could inherit.
        let child = unsafe { libc::fork() };
        if let Some(worker) = Pid::from_raw(child.max(0)) {
            drop(writer);
            return supervise(worker, reader);
        }
        if child < 0 {
            return command();
        }
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        let status = command();
        // Always, since a thread may yet get stuck between now and the exit.
        let _ = io::stdout().flush();
        release_standard_streams();
        let _ = writer.write_all(&[status]);
        status
    }

    /// So that nothing is left of podhold when it returns, unless a thread is stuck.
    fn reap_if_it_ends(worker: Pid) {
        if let Ok(process) = pidfd_open(worker, PidfdFlags::empty()) {
            let ended = PollFd::new(&process, PollFlags::IN);
            let _ = poll(&mut [ended], Some(&TIME_TO_EXIT));
        }
        let _ = waitpid(Some(worker), WaitOptions::NOHANG);
    }

    fn release_standard_streams() {
        if let Ok(null) = File::open("/dev/null") {
            for stream in 0..3 {
                // SAFETY: the streams stay open, and nothing else owns their numbers.
                unsafe { libc::dup2(null.as_raw_fd(), stream) };
            }
        }
    }

    extern "C" fn forward(signal: libc::c_int) {
        // SAFETY: kill may be called from a signal handler.
        unsafe { libc::kill(WORKER.load(Ordering::Relaxed), signal) };
    }

    fn supervise(worker: Pid, mut early_status: PipeReader) -> u8 {
        WORKER.store(worker.as_raw_pid(), Ordering::Relaxed);
        for signal in [libc::SIGINT, libc::SIGTERM] {
            // SAFETY: the handler only reads an atomic and calls kill.
            unsafe { libc::signal(signal, forward as *const () as libc::sighandler_t) };
        }
        // The worker knows to leave itself out of the holders, and this process must be none.
        let _ = std::env::set_current_dir("/");
        release_standard_streams();
        let kept = early_status.as_raw_fd() as u32;
        for (first, last) in [(3, kept - 1), (kept + 1, u32::MAX)] {
            // SAFETY: these were inherited, and nothing in this process uses them.
            unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
        }

        let mut status = [0];
        if early_status.read_exact(&mut status).is_ok() {
            reap_if_it_ends(worker);
            return status[0];
        }
        let ended = waitpid(Some(worker), WaitOptions::empty()).ok().flatten();
        if let Some(signal) = ended.and_then(|(_, status)| status.terminating_signal()) {
            // SAFETY: it ends this process as the worker was ended.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        ended
            .and_then(|(_, status)| status.exit_status())
            .map_or(2, |status| status as u8)
    }
}
