//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use jiff::SignedDuration;
use tracing::level_filters::LevelFilter;

use crate::commands::Generated;
use crate::otlp::OtlpArgs;
use crate::output::Format;
use crate::platform;

const AFTER_HELP: &str = "\
POD is a UID, a unique UID prefix, NAME or NAMESPACE/NAME.
Exit status: 0 nothing blocks, 1 something blocks, 2 podhold could not do its job.";

/// Says why a Kubernetes pod will not go away, and times every teardown
#[derive(Parser)]
#[command(name = "podhold", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// How results are written
    #[arg(short, long, global = true, env = "PODHOLD_OUTPUT")]
    #[arg(value_name = "FORMAT", default_value = "text")]
    pub output: Format,

    /// What is logged to standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "PODHOLD_LOG_LEVEL")]
    #[arg(value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,

    #[command(flatten, next_help_heading = "Node options")]
    pub node: NodeArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say why a pod is stuck, or every pod that is being torn down
    ///
    /// For a running pod, it says what would block its deletion.
    Why(WhyArgs),
    /// List everything that holds a pod's paths, blocking or harmless
    Holders(HoldersArgs),
    /// Show phases, findings and teardowns as they happen
    Watch(WatchArgs),
    /// Watch for good: keep a history, answer on a socket, serve metrics and export traces
    ///
    /// `why` and `watch` use a running daemon by themselves. On Windows it can be a service.
    Daemon(DaemonArgs),
    /// Record teardowns to a file, for a time or while a command runs
    ///
    /// Exits 2 if COMMAND fails, and keeps the recording.
    Record(RecordArgs),
    /// Give the percentiles, slowest pods and findings of recordings
    Report(ReportArgs),
    /// Say whether teardown got slower between two runs, and in which phase
    ///
    /// Exits 1 on a regression or on newly stuck pods, and 2 on too few samples.
    Compare(CompareArgs),
    /// Send recordings to a collector as OTLP traces
    Export(ExportArgs),
    /// Run a Windows capture through podhold, on any operating system
    ///
    /// The node's directories are told from the capture's paths, unless --kubelet-root and
    /// --pod-logs give them. Exits 1 if a teardown is blocked as the capture ends.
    Replay(ReplayArgs),
    /// Check what works on this node, and prove that the probes fire
    Doctor(DoctorArgs),
    /// Stage a stuck teardown in a scratch tree, diagnose it, free it and time it
    Demo,
    /// Write the man page, or a shell's completions
    Generate { kind: Generated },
    /// Play one of the demo's processes
    #[command(hide = true, subcommand)]
    DemoRole(platform::Role),
    /// Look through the node's handles for another podhold
    #[cfg(windows)]
    #[command(hide = true)]
    ScanHandles,
}

#[derive(Args)]
pub struct WhyArgs {
    /// A UID, a unique UID prefix, NAME or NAMESPACE/NAME
    pub pod: Option<String>,

    /// Also trace for up to this long, until kubelet retries (it does so every 122 s at most)
    #[arg(long, env = "PODHOLD_WAIT", value_name = "DUR", value_parser = duration)]
    pub wait: Option<Duration>,
}

#[derive(Args)]
pub struct HoldersArgs {
    /// A pod, or a path that belongs to one; every pod if left out
    #[arg(value_name = "POD|PATH")]
    pub target: Option<OsString>,
}

#[derive(Args)]
pub struct WatchArgs {
    /// A UID, a unique UID prefix, NAME or NAMESPACE/NAME
    pub pod: Option<String>,

    /// Also show each traced call
    #[arg(long, env = "PODHOLD_CALLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub calls: bool,
}

#[derive(Args)]
pub struct DaemonArgs {
    /// Serve /metrics, /healthz and /readyz here, and nothing else; :PORT for every address
    #[arg(long, env = "PODHOLD_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,

    /// Serve the socket's routes on this loopback address too, for `kubectl podhold`
    #[arg(long, env = "PODHOLD_API_LISTEN", value_name = "ADDR", value_parser = address)]
    pub api_listen: Option<SocketAddr>,

    /// Admit to --api-listen only a token of this user, as system:serviceaccount:NAMESPACE:NAME.
    /// On the host's network nobody is admitted without it
    #[arg(long, env = "PODHOLD_API_READER", value_name = "USER")]
    pub api_reader: Option<String>,

    /// Where the history is kept
    #[arg(long, env = "PODHOLD_STATE_DIR", value_name = "DIR")]
    #[arg(default_value = platform::DEFAULT_STATE_DIR)]
    pub state_dir: PathBuf,

    /// The most that the history's records may take
    #[arg(long, env = "PODHOLD_HISTORY_SIZE", value_name = "SIZE", value_parser = history_size)]
    #[arg(default_value = "32Mi")]
    pub history_size: u64,

    /// Post no Kubernetes Events on stuck pods
    #[arg(long, env = "PODHOLD_NO_EVENTS", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_events: bool,

    #[command(flatten)]
    pub otlp: OtlpArgs,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Recordings, directories of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub otlp: OtlpArgs,
}

#[derive(Args)]
pub struct RecordArgs {
    /// Where to write: gzip if it ends in .gz, - for standard output. An earlier one becomes FILE.old
    #[arg(short, long, env = "PODHOLD_FILE")]
    pub file: PathBuf,

    /// Stop after this long, and stop COMMAND too [default: when COMMAND ends, or at Ctrl-C]
    #[arg(long, env = "PODHOLD_DURATION", value_name = "DUR", value_parser = duration)]
    pub duration: Option<Duration>,

    /// At the end, wait at most this long for teardowns under way
    #[arg(long, env = "PODHOLD_DRAIN", value_name = "DUR", value_parser = duration)]
    #[arg(default_value = "35s")]
    pub drain: Duration,

    /// Record every traced call, and not only those that block a teardown
    #[arg(long, env = "PODHOLD_CALLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub calls: bool,

    /// The load to run, once the probes are attached
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Recordings, directories of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// Also write a self-contained page; - for standard output
    #[arg(long, env = "PODHOLD_HTML", value_name = "OUT")]
    pub html: Option<PathBuf>,

    /// How many of the slowest teardowns to list
    #[arg(long, env = "PODHOLD_SLOWEST", value_name = "N", default_value = "10")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=1000))]
    pub slowest: u16,
}

#[derive(Args)]
pub struct CompareArgs {
    /// The run before the change: a recording, a directory of them, or - for standard input
    pub base: PathBuf,

    /// The run after it
    pub new: PathBuf,

    /// By how many percent the median or p90 may grow
    #[arg(long, env = "PODHOLD_THRESHOLD", value_name = "PCT", value_parser = percentage)]
    #[arg(default_value = "10", allow_negative_numbers = true)]
    pub threshold: f64,

    /// Pass over a change that is shorter than this, whatever its percentage
    #[arg(long, env = "PODHOLD_MIN_CHANGE", value_name = "DUR", value_parser = duration)]
    #[arg(default_value = "0")]
    pub min_change: Duration,

    /// Also write Markdown for a pull request; - for standard output
    #[arg(long, env = "PODHOLD_MARKDOWN", value_name = "OUT")]
    pub markdown: Option<PathBuf>,

    /// Also write a self-contained page of both runs; - for standard output
    #[arg(long, env = "PODHOLD_HTML", value_name = "OUT")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A capture of Kernel-File, VHDMP and Kernel-Process, from logman or `doctor --capture`
    #[arg(value_name = "FILE.etl")]
    pub file: PathBuf,

    /// Also show each call on a pod's paths
    #[arg(long, env = "PODHOLD_CALLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub calls: bool,

    /// Show every call, also those that concern no pod
    #[arg(long, env = "PODHOLD_ALL_PATHS", value_parser = clap::builder::BoolishValueParser::new())]
    pub all_paths: bool,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Save the self-test's events, with the paths of every file that the node opens meanwhile
    #[cfg(windows)]
    #[arg(long, env = "PODHOLD_CAPTURE", value_name = "FILE.etl")]
    pub capture: Option<PathBuf>,
}

/// Where things are. What is left out is found.
#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct NodeArgs {
    /// kubelet's --root-dir [default: that of the running kubelet]
    #[arg(long, global = true, env = "PODHOLD_KUBELET_ROOT", value_name = "DIR")]
    pub kubelet_root: Option<PathBuf>,

    /// Where kubelet keeps pod logs [default: as kubelet is configured]
    #[arg(long, global = true, env = "PODHOLD_POD_LOGS", value_name = "DIR")]
    pub pod_logs: Option<PathBuf>,

    /// Adds the API server's view [default: a pod's service account, or none]
    #[arg(long, global = true, env = "PODHOLD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// This node's name in the API [default: as kubelet registers it]
    #[arg(long, global = true, env = "PODHOLD_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,

    /// The runtime's CRI socket [default: kubelet's]
    #[arg(long, global = true, env = "PODHOLD_RUNTIME_ENDPOINT")]
    #[arg(value_name = "SOCKET")]
    pub runtime_endpoint: Option<PathBuf>,

    /// containerd's state directory [default: the one beside its socket]
    #[arg(long, global = true, env = "PODHOLD_RUNTIME_STATE", value_name = "DIR")]
    pub runtime_state: Option<PathBuf>,

    /// containerd's root, or Docker's data root [default: as the runtime is configured]
    #[cfg(windows)]
    #[arg(long, global = true, env = "PODHOLD_RUNTIME_ROOT", value_name = "DIR")]
    pub runtime_root: Option<PathBuf>,

    /// Where the probes hear system calls on Linux
    #[arg(long, global = true, env = "PODHOLD_ATTACH")]
    #[arg(value_name = "MODE", default_value = "auto")]
    pub attach: Attach,

    #[arg(long, global = true, env = "PODHOLD_SOCKET", value_name = "PATH")]
    #[arg(help = format!("The daemon's socket [default: {}]", platform::DEFAULT_SOCKET))]
    pub socket: Option<PathBuf>,

    /// Look at the node even if a daemon runs
    #[arg(long, global = true, env = "PODHOLD_NO_DAEMON")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub no_daemon: bool,
}

impl NodeArgs {
    pub fn socket(&self) -> &Path {
        (self.socket.as_deref()).unwrap_or(Path::new(platform::DEFAULT_SOCKET))
    }
}

/// `ADDRESS:PORT`, or `:PORT` for every address.
fn address(text: &str) -> Result<SocketAddr, String> {
    let spelt = match text.split_once(':') {
        Some(("", port)) if !port.contains(':') => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    (spelt.parse()).map_err(|_| "expected an address such as 127.0.0.1:9847, or :9847".into())
}

/// A number of bytes, with a unit as Kubernetes writes it or without.
fn history_size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.strip_suffix('B').unwrap_or(unit) {
        "" => Some(1),
        "k" | "K" => Some(1000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    (digits.trim().parse::<u64>().ok().zip(unit))
        .and_then(|(number, unit)| number.checked_mul(unit))
        .filter(|size| *size >= 64 << 10)
        .ok_or_else(|| "expected a size of at least 64Ki, such as 32Mi or 1G".into())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Attach {
    /// fentry if the kernel allows it, and tracepoint otherwise
    #[default]
    Auto,
    /// On the traced calls' own functions, so that other calls cost nothing
    Fentry,
    /// On the tracepoints that every system call passes
    Tracepoint,
}

/// `90s`, `1m30s`, `250ms`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<SignedDuration>().ok()).and_then(|signed| signed.try_into().ok()),
    };
    parsed
        .filter(|duration| *duration <= YEAR)
        .ok_or_else(|| "expected a duration of up to a year, such as 250ms, 90s or 2m30s".into())
}

/// `10`, `2.5` or `10%`.
fn percentage(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse();
    (number.ok())
        .filter(|number: &f64| number.is_finite() && number.is_sign_positive())
        .ok_or_else(|| "expected a percentage of zero or more, such as 10 or 2.5%".into())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn sizes_and_addresses_are_as_operators_write_them() {
        assert_eq!(history_size("32MiB"), Ok(32 << 20));
        assert_eq!(history_size("70000"), Ok(70_000));
        for text in ["", "1Ki", "-1Gi", "1.5Gi", "99999999999999G", "5 bananas"] {
            assert!(history_size(text).is_err(), "{text}");
        }
        assert_eq!(address(":80").unwrap().to_string(), "[::]:80");
        assert_eq!(address("localhost:0").unwrap().to_string(), "127.0.0.1:0");
        for text in ["", "80", "::1", ":http", "127.0.0.1:65536"] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_have_units_or_are_seconds() {
        for (text, millis) in [("250ms", 250), ("2m30s", 150_000), ("1.5", 1500), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "soon", "-1s", "-1", "inf", "NaN", "1e18"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
