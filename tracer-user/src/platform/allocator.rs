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

/// Gives the system what has been freed in the middle of the heap, as after a drain.
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only pages that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the program's code, of which much has run only at the start: the options, the
/// kubeconfig, the probes' loader. What is still needed comes back from the page cache.
pub fn release_start_up_code() {
    #[cfg(target_os = "linux")]
    {
        let here = release_start_up_code as fn() as usize;
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let code = maps.lines().find_map(|line| {
            let (start, rest) = line.split_once('-')?;
            let (end, rest) = rest.split_once(" r-xp ")?;
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
            Some(start?..end?).filter(|range| range.contains(&here) && rest.contains('/'))
        });
        if let Some(code) = code {
            // SAFETY: the mapping is of a file and has never been written, so each page
            // reads the same when it is next touched.
            unsafe { libc::madvise(code.start as _, code.len(), libc::MADV_DONTNEED) };
        }
    }
}
