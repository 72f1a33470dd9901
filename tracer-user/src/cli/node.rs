//! The options of every command that scans the node.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::{defaults, values};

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

    /// Adds the API server's view [default: a pod's service account, or kubelet's kubeconfig]
    #[arg(long, global = true, env = "PODHOLD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Do not use kubelet's kubeconfig, nor run its credential plugin
    #[arg(long, global = true, env = "PODHOLD_NO_KUBELET_KUBECONFIG")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub no_kubelet_kubeconfig: bool,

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

    /// The file with kubelet's log [default: where its standard error goes, or the journal]
    #[arg(long, global = true, env = "PODHOLD_KUBELET_LOG", value_name = "FILE")]
    pub kubelet_log: Option<PathBuf>,

    /// The file with the runtime's log [default: where its standard error goes, or the journal]
    #[arg(long, global = true, env = "PODHOLD_RUNTIME_LOG", value_name = "FILE")]
    pub runtime_log: Option<PathBuf>,

    /// Read neither kubelet's log nor the runtime's
    #[arg(long, global = true, env = "PODHOLD_NO_LOGS")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub no_logs: bool,

    /// Give the API server, the runtime, the logs and the daemon at least this long to answer
    #[arg(
        long,
        global = true,
        env = "PODHOLD_REQUEST_TIMEOUT",
        value_name = "DURATION"
    )]
    #[arg(default_value = "1.5s", value_parser = RequestTimeout::parse)]
    pub request_timeout: RequestTimeout,

    /// containerd's root, or Docker's data root [default: as the runtime is configured]
    #[cfg(windows)]
    #[arg(long, global = true, env = "PODHOLD_RUNTIME_ROOT", value_name = "DIR")]
    pub runtime_root: Option<PathBuf>,

    /// Where the probes trace system calls on Linux
    #[arg(long, global = true, env = "PODHOLD_ATTACH")]
    #[arg(value_name = "MODE", default_value = "auto")]
    pub attach: Attach,

    #[arg(long, global = true, env = "PODHOLD_SOCKET", value_name = "PATH")]
    #[arg(help = format!("The daemon's socket [default: {}]", defaults::SOCKET))]
    pub socket: Option<PathBuf>,

    /// Scan the node even if a daemon runs
    #[arg(long, global = true, env = "PODHOLD_NO_DAEMON")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub no_daemon: bool,
}

impl NodeArgs {
    pub fn socket(&self) -> &Path {
        self.socket
            .as_deref()
            .unwrap_or(Path::new(defaults::SOCKET))
    }

    /// For hooks that are wanted only briefly: tracepoints attach at once, and fentry does not.
    pub fn preferring_tracepoints(&self) -> Self {
        let mut args = self.clone();
        if args.attach == Attach::Auto {
            args.attach = Attach::Tracepoint;
        }
        args
    }
}

/// It only ever lengthens a deadline, since a short one would blame a healthy runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestTimeout(Duration);

impl RequestTimeout {
    fn parse(text: &str) -> Result<Self, String> {
        let timeout = values::duration(text)?;
        if timeout > Duration::from_secs(60) {
            return Err("expected at most 60s".into());
        }
        Ok(Self(timeout))
    }

    pub fn extend(self, deadline: Duration) -> Duration {
        deadline.max(self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Attach {
    /// tracepoint if the hooks come and go; else fentry, if the kernel allows it
    #[default]
    Auto,
    /// On the traced calls' own functions, so that other calls cost nothing
    Fentry,
    /// On the tracepoints that every system call passes
    Tracepoint,
}
