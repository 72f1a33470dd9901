//! Whether memory that has been freed stays with podhold.

/// For a command that goes on. Left to itself, glibc keeps a heap for each thread, and after one
/// large buffer has been freed it serves all later ones from the heap, which it then rarely shrinks.
pub fn tune_allocator_for_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    set(&[(libc::M_ARENA_MAX, 2), (libc::M_MMAP_THRESHOLD, 128 << 10)]);
}

/// For a command that answers once. It uses its pages again, as each new one takes a fault.
pub fn tune_allocator_for_speed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    set(&[
        (libc::M_ARENA_MAX, 2),
        (libc::M_MMAP_THRESHOLD, 2 << 20),
        (libc::M_TOP_PAD, 4 << 20),
    ]);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn set(settings: &[(libc::c_int, libc::c_int)]) {
    for &(setting, value) in settings {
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
