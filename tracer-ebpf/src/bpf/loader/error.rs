//! Why the probes did not load, with the remedy.

use std::error::Error;
use std::io;

use aya::programs::ProgramError;
use rustix::thread::{CapabilitySet, capabilities};

/// The verifier's log runs to megabytes, and its end says what was wrong.
const LOG_LINES: usize = 12;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    #[error(
        "the kernel's BTF cannot be read at /sys/kernel/btf/vmlinux ({0}). podhold needs Linux \
         5.10 or later, built with CONFIG_DEBUG_INFO_BTF=y, and sysfs mounted"
    )]
    NoBtf(String),
    #[error("this kernel's BTF does not describe {0}. podhold needs Linux 5.10 or later")]
    Layout(&'static str),
    #[error(
        "loading BPF programs takes CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN, which this process \
         lacks. Run it with sudo on the node, or in a privileged pod"
    )]
    NoCapabilities,
    #[error(
        "the kernel does not permit podhold to {0}, though it has CAP_BPF. See whether it runs in \
         a user namespace, or under a seccomp profile, SELinux or kernel lockdown"
    )]
    Forbidden(String),
    #[error("the kernel's verifier refused the program {program}; please report this:\n{log}")]
    Verifier { program: &'static str, log: String },
    #[error(
        "the kernel is locked down for confidentiality, so no BPF program may read its memory. \
         Boot it with lockdown=integrity. `why` and `holders` still work, from /proc"
    )]
    Lockdown,
    #[error("the probes were attached, but did not see a call that podhold made")]
    Silent,
    #[error("cannot {step}: {reason}")]
    Other { step: String, reason: String },
}

impl LoadError {
    pub(crate) fn check_capabilities() -> Result<(), Self> {
        let held = capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
        let is_enough = held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
        is_enough.then_some(()).ok_or(Self::NoCapabilities)
    }

    pub(crate) fn during(step: impl Into<String>, error: impl Error + 'static) -> Self {
        let causes =
            || std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
        let mut codes =
            causes().filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        if codes.any(|code| code == libc::EPERM) {
            return Self::Forbidden(step.into());
        }
        let reasons: Vec<String> = causes().map(ToString::to_string).collect();
        Self::Other {
            step: step.into(),
            reason: reasons.join(": "),
        }
    }

    pub(crate) fn of_program(program: &'static str, error: ProgramError) -> Self {
        match error {
            ProgramError::LoadError {
                io_error,
                verifier_log,
            } => Self::of_refusal(program, io_error, &verifier_log.to_string()),
            error => Self::during(format!("load {program}"), error),
        }
    }

    fn of_refusal(program: &'static str, error: io::Error, log: &str) -> Self {
        let lines: Vec<&str> = log.lines().collect();
        if lines.is_empty() {
            return Self::during(format!("load {program}"), error);
        }
        if lines.iter().any(|line| is_refusal_to_read(line)) {
            return Self::Lockdown;
        }
        let log = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        Self::Verifier { program, log }
    }
}

/// Under `lockdown=confidentiality` the kernel hides this helper, which every supported kernel
/// has. The verifier then fails with EINVAL, in words that differ from release to release.
fn is_refusal_to_read(line: &str) -> bool {
    ["unknown func ", "cannot use helper "]
        .iter()
        .filter_map(|words| line.split_once(words))
        .any(|(_, helper)| helper.starts_with("bpf_probe_read_kernel"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lockdown_is_told_from_a_fault_in_the_probes() {
        for (line, is_lockdown) in [
            ("unknown func bpf_probe_read_kernel#113", true),
            (
                "program of this type cannot use helper bpf_probe_read_kernel#113",
                true,
            ),
            ("7: (85) call bpf_probe_read_kernel#113", false),
            ("unknown func bpf_loop#181", false),
        ] {
            assert_eq!(is_refusal_to_read(line), is_lockdown, "{line}");
        }
    }
}
