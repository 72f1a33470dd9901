//! This compiles for as long as the libraries keep every public item of every release.

#![cfg(feature = "releases")]
#![allow(warnings, reason = "nothing is run, and old names are deprecated")]

mod release_0_1_0 {
    include!("../0.1.0/portable.rs");
    #[cfg(target_os = "linux")]
    include!("../0.1.0/linux.rs");
    #[cfg(windows)]
    include!("../0.1.0/windows.rs");
}
