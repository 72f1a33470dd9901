//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

const AFTER_HELP: &str =
    "Exit status: 0 nothing blocks, 1 something blocks, 2 a pod could not be explained.";

/// Says why a pod will not go away, by asking the podhold daemon on its node
#[derive(Parser)]
#[command(name = "kubectl-podhold", bin_name = "kubectl podhold", version)]
#[command(after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The pod's namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,

    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The kubeconfig to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub user: Option<String>,

    /// A group to impersonate; it can be given more than once
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    pub groups: Vec<String>,

    /// Where the DaemonSet is [default: any namespace, or podhold if you may not list them all]
    #[arg(long, global = true, env = "PODHOLD_DAEMON_NAMESPACE")]
    #[arg(value_name = "NAMESPACE")]
    pub daemon_namespace: Option<String>,

    /// How results are written
    #[arg(short, long, global = true, env = "PODHOLD_OUTPUT")]
    #[arg(value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say why a pod is stuck, or every pod that is being deleted
    ///
    /// For a running pod, it says what would block its deletion.
    #[command(after_help = AFTER_HELP)]
    Why(WhyArgs),
}

#[derive(Args)]
pub struct WhyArgs {
    /// NAME, NAMESPACE/NAME, pod/NAME, a UID or a unique UID prefix
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub pod: Option<String>,

    /// Ask this node, which also knows what is left of a pod whose object has gone
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}
