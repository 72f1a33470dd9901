//! The defaults that differ between operating systems.

pub const SOCKET: &str = if cfg!(windows) {
    r"\\.\pipe\podhold"
} else {
    "/run/podhold/podhold.sock"
};
pub const STATE_DIR: &str = if cfg!(windows) {
    r"C:\ProgramData\podhold"
} else {
    "/var/lib/podhold"
};
