//! The names of error numbers.

use tracer_core::model::Errno;

macro_rules! names {
    ($($name:ident)*) => { [$((libc::$name, stringify!($name))),*] };
}

/// The kernel's own codes for a call that a signal interrupted, which the caller never sees.
const RESTART_CODES: std::ops::RangeInclusive<i32> = 512..=516;

pub fn named(code: i32) -> Errno {
    let names = names![
        EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
        ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
        ENOSPC ESPIPE EROFS EMLINK EPIPE ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP
        ENODATA ENOLINK EPROTO EBADMSG EOVERFLOW EILSEQ EOPNOTSUPP ENETDOWN ENETUNREACH
        ECONNABORTED ECONNRESET ENOTCONN ESHUTDOWN ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH
        ESTALE EUCLEAN EREMOTEIO EDQUOT ENOMEDIUM ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED
        EKEYREJECTED
    ];
    let code = if RESTART_CODES.contains(&code) {
        libc::EINTR
    } else {
        code
    };
    let name = names.iter().find(|(number, _)| *number == code);
    Errno(name.map_or("EUNKNOWN", |(_, name)| name))
}
