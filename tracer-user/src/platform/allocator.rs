//! Keeping memory that has been freed from staying resident.

/// Left to itself, glibc keeps a heap for each thread, and after one large buffer has
/// been freed it serves all later ones from the heap, which it then rarely shrinks.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [(libc::M_ARENA_MAX, 2), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: it only sets a number, and no other thread has started yet.
        unsafe { libc::mallopt(setting, value) };
    }
}
