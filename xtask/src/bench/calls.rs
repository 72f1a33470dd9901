//! Short pieces of work for a process that has nothing to do with pods.

use std::fs::File;
use std::os::fd::IntoRawFd;
use std::path::PathBuf;

use anyhow::Result;

pub const CHEAP_CALLS: usize = 2000;
pub const OPENS: usize = 500;

pub type Piece = Box<dyn Fn() -> Result<()>>;

pub fn cheapest() -> Piece {
    Box::new(|| {
        (0..CHEAP_CALLS).for_each(|_| _ = std::hint::black_box(rustix::process::getppid()));
        Ok(())
    })
}

pub fn open_and_close(file: PathBuf) -> Piece {
    Box::new(move || {
        for _ in 0..OPENS {
            let descriptor = File::open(&file)?.into_raw_fd();
            // SAFETY: it is open, and nothing else owns it. A drop would make a third call
            // in a debug build, to check that.
            unsafe { libc::close(descriptor) };
        }
        Ok(())
    })
}
