//! Whether memory that has been freed stays with podhold.

/// This is for the daemon's limit on memory, not for speed. Left to itself, glibc keeps a heap for
/// each thread, and after one large buffer has been freed it serves all later ones from the heap,
/// which it then rarely shrinks.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [(libc::M_ARENA_MAX, 2), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: it only sets a number, and no other thread has started yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Gives the system what has been freed in the middle of the heap, as after a drain.
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only pages that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}
