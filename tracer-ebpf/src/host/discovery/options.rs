//! kubelet's flags, where a distribution keeps them elsewhere than on its command line.

use tracer_core::model::{Name, NodePath};
use tracer_core::node::layout::{flag, k3s_config_flags};

use super::systemd::{Environment, Service, expand};
use crate::host::fs::NodeFs;

const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const K3S_DATA: &str = "/var/lib/rancher/k3s";
const K3S_NODE_ID: &str = "/etc/rancher/node/id";
const K3S_CONTAINERD: &str = "/run/k3s/containerd/containerd.sock";
const K3S_DOCKER: &str = "/run/k3s/cri-dockerd/cri-dockerd.sock";
/// The variables that stand in for a flag that is not given.
const K3S_VARIABLES: [(&str, &str); 2] =
    [("K3S_NODE_NAME", "node-name"), ("K3S_DATA_DIR", "data-dir")];

/// How a kubelet was started.
pub struct Options {
    /// As kubelet itself takes them.
    pub flags: Vec<String>,
    /// The API server is in the same process.
    pub serves_api: bool,
}

pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// Whether a flag that needs no value is on, if it is given.
fn switch(arguments: &[String], name: &str) -> Option<bool> {
    arguments.iter().rev().find_map(|argument| {
        match argument.strip_prefix("--")?.strip_prefix(name)? {
            "" => Some(true),
            rest => Some(!matches!(rest.strip_prefix('=')?, "false" | "0")),
        }
    })
}

impl Options {
    /// kubelite [reads them from a file], and fills in variables from its environment.
    ///
    /// [reads them from a file]: https://github.com/canonical/microk8s/blob/d099c907d3646a2dae3d3e33f07aef5a5bc8a090/build-scripts/components/kubernetes/patches/v1.36.0/0000-Kubelite-integration.patch#L228-L256
    pub fn of_kubelite(fs: &NodeFs, command: &[String], environment: &Environment) -> Self {
        let file = flag(command, "kubelet-args-file").and_then(|file| fs.read_text(file));
        let text = file.unwrap_or_default().replace(['"', '\''], "");
        let lines = text.lines().filter(|line| !line.trim().starts_with('#'));
        let words = lines.flat_map(str::split_whitespace);
        let flags = words.map(|word| expand(word, environment));
        Self {
            // With a variable unknown, the usual places are a better guess than half a path.
            flags: flags.filter(|flag| !flag.contains('$')).collect(),
            serves_api: switch(command, "start-control-plane").unwrap_or(true),
        }
    }

    /// k3s [overwrites its command line] with `k3s agent` or `k3s server`. So its options are taken
    /// from where it took them: its configuration files, and then the command in its unit.
    ///
    /// [overwrites its command line]: https://github.com/k3s-io/k3s/blob/0658e0c58c239a389782d287d5e8f4bc1c8469a2/pkg/cli/agent/agent.go#L35-L37
    pub fn of_k3s(fs: &NodeFs, title: &[String], unit: Option<&Name>) -> Self {
        let service = unit.map(|unit| Service::read(fs, unit)).unwrap_or_default();
        let variable = |name: &str| service.environment.get(name).map(String::as_str);
        let command = service.command.iter().map(|word| match word.as_str() {
            "-c" => "--config".to_owned(),
            "-d" => "--data-dir".to_owned(),
            _ => word.clone(),
        });
        let command = Vec::from_iter(command);
        let config = variable("K3S_CONFIG_FILE").or(flag(&command, "config"));
        let from_variables = K3S_VARIABLES
            .iter()
            .filter_map(|(name, flag)| Some(format!("--{flag}={}", variable(name)?)));
        let from_files = k3s_config_flags(k3s_config_files(fs, config.unwrap_or(K3S_CONFIG)));
        let title = title.iter().flat_map(|title| title.split(' '));
        let mut commands = title.chain(command.iter().map(String::as_str));
        let is_server = commands.find(|word| matches!(*word, "agent" | "server")) == Some("server");
        let options = Vec::from_iter(from_variables.chain(from_files).chain(command));
        Self {
            flags: k3s_kubelet_flags(fs, &options),
            serves_api: is_server && switch(&options, "disable-apiserver") != Some(true),
        }
    }
}

fn k3s_config_files(fs: &NodeFs, main: &str) -> Vec<String> {
    let directory = fs.canonical(format!("{main}.d"));
    let mut names = fs.list(&directory).unwrap_or_default();
    names.retain(|name| {
        let name = name.to_ascii_lowercase();
        name.ends_with(b".yaml") || name.ends_with(b".yml")
    });
    names.sort();
    let drop_ins = names.iter().map(|name| directory.join(name));
    let files = [NodePath::new(main)].into_iter().chain(drop_ins);
    files.filter_map(|file| fs.read_text(file)).collect()
}

/// What k3s [derives for its kubelet], and then each `--kubelet-arg`. The rest, with the cluster's
/// token among it, is dropped.
///
/// [derives for its kubelet]: https://github.com/k3s-io/k3s/blob/eaaf1f8471b6dfbaa3a61268a073671611490212/pkg/agent/config/config.go
fn k3s_kubelet_flags(fs: &NodeFs, options: &[String]) -> Vec<String> {
    let given = |name| flag(options, name).filter(|value| !value.is_empty());
    let is_on = |name| switch(options, name) == Some(true);
    let mut name = given("node-name").map_or_else(host_name, str::to_owned);
    if let Some(id) = fs.read_text(K3S_NODE_ID).filter(|_| is_on("with-node-id")) {
        name = format!("{name}-{}", id.trim());
    }
    let endpoint = if is_on("docker") {
        K3S_DOCKER
    } else {
        given("container-runtime-endpoint").unwrap_or(K3S_CONTAINERD)
    };
    let data = given("data-dir").unwrap_or(K3S_DATA);
    let derived = [
        format!("--hostname-override={name}"),
        format!("--container-runtime-endpoint={endpoint}"),
        format!("--kubeconfig={data}/agent/kubelet.kubeconfig"),
    ];
    let passed_on = options.iter().enumerate().filter_map(|(at, option)| {
        let value = match option.strip_prefix("--kubelet-arg")? {
            "" => options.get(at + 1)?,
            rest => rest.strip_prefix('=')?,
        };
        Some(format!("--{}", value.trim_start_matches('-')))
    });
    derived.into_iter().chain(passed_on).collect()
}
