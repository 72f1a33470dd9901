//! The options of the commands that export traces.

use clap::ValueEnum;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Traces (the standard OTEL_* variables work too)")]
pub struct OtlpArgs {
    /// Send traces to this collector, such as http://collector:4318
    #[arg(long, env = "PODHOLD_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
    /// [default: http/protobuf]
    #[arg(long, env = "PODHOLD_OTLP_PROTOCOL", value_name = "PROTOCOL")]
    pub otlp_protocol: Option<Protocol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    #[value(name = "http/protobuf")]
    Http,
    Grpc,
}
