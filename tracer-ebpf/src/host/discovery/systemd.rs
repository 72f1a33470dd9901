//! What systemd's files say of a service, as systemd.unit(5) and systemd.service(5) describe them.

use std::collections::BTreeMap;

use tracer_core::model::{Name, NodePath, Pid};

use crate::host::fs::NodeFs;
use crate::host::procfs::Task;

/// In the order of their precedence.
const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const WANTED_AT_BOOT: &str = "multi-user.target.wants";
const SERVICE_SUFFIX: &str = ".service";

pub type Environment = BTreeMap<String, String>;

/// A scope is left out, since it cannot be restarted.
pub fn service_of(pid: Pid) -> Option<Name> {
    let unit = Task::process(pid).cgroups().ok()?.unit()?;
    unit.as_str().ends_with(SERVICE_SUFFIX).then_some(unit)
}

/// The services that start at boot.
pub fn enabled_services(fs: &NodeFs) -> Vec<Name> {
    let list = |directory: &&str| fs.list(&fs.canonical(format!("{directory}/{WANTED_AT_BOOT}")));
    let mut names: Vec<_> = UNIT_DIRECTORIES.iter().flat_map(list).flatten().collect();
    names.retain(|name| name.ends_with(SERVICE_SUFFIX.as_bytes()));
    names.sort();
    names.dedup();
    names.into_iter().map(Name::new).collect()
}

/// Replaces each `$NAME` and `${NAME}` that the environment has.
pub fn expand(text: &str, environment: &Environment) -> String {
    shellexpand::env_with_context_no_errors(text, |name| environment.get(name)).into_owned()
}

/// How a service is started.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub command: Vec<String>,
    pub environment: Environment,
}

impl Service {
    pub fn read(fs: &NodeFs, unit: &Name) -> Self {
        let places = UNIT_DIRECTORIES.map(|directory| NodePath::new(directory).join(unit));
        let main = places.iter().find_map(|file| fs.read_text(file));
        let mut drop_ins = BTreeMap::new();
        for place in places.iter().rev() {
            let directory = fs.canonical([place.as_bytes(), b".d"].concat());
            let names = fs.list(&directory).unwrap_or_default().into_iter();
            let names = names.filter(|name| name.ends_with(b".conf"));
            drop_ins.extend(names.map(|name| (name.clone(), directory.join(name))));
        }
        let drop_ins = drop_ins.values().filter_map(|file| fs.read_text(file));
        let text = Vec::from_iter(main.into_iter().chain(drop_ins)).join("\n\n");
        Self::parse(&text, |file| fs.read_text(file))
    }

    fn parse(text: &str, read: impl Fn(&str) -> Option<String>) -> Self {
        let mut lines = Vec::from_iter(text.lines());
        lines.retain(|line| !line.trim_start().starts_with(['#', ';']));
        let text = lines.join("\n").replace("\\\n", " ");
        // An empty value drops the earlier ones.
        let values = |wanted: &str| {
            let settings = text.lines().filter_map(|line| line.split_once('='));
            let settings = settings.filter(|(key, _)| key.trim() == wanted);
            let values = Vec::from_iter(settings.map(|(_, value)| value.trim()));
            let last_reset = values.iter().rposition(|value| value.is_empty());
            values[last_reset.map_or(0, |at| at + 1)..].to_vec()
        };
        let inline = values("Environment").into_iter().flat_map(words);
        let files = values("EnvironmentFile").into_iter();
        let files = Vec::from_iter(files.filter_map(|file| read(file.trim_start_matches('-'))));
        let from_files = files.iter().flat_map(|text| text.lines());
        let assignments = inline.chain(from_files.map(|line| words(line).join(" ")));
        let environment = environment_of(assignments);
        let command = values("ExecStart").last().copied().unwrap_or_default();
        Self {
            command: words(&expand(command, &environment)),
            environment,
        }
    }
}

/// From entries of the form `NAME=value`.
pub fn environment_of(entries: impl IntoIterator<Item = String>) -> Environment {
    let split = |entry: String| {
        let (name, value) = entry.split_once('=')?;
        Some((name.to_owned(), value.to_owned()))
    };
    entries.into_iter().filter_map(split).collect()
}

fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_in_and_an_environment_file_have_the_last_word() {
        let text = "[Service]\nExecStart=/old\nEnvironment=A=1 \"MORE=-x -y\"\n\n\
                    EnvironmentFile=-/absent\nEnvironmentFile=-/env\nExecStart=\n\
                    ExecStart=/bin/k3s \\\n  agent \\\n# --old \\\n\t'--a=b c' ${A} $MORE \\\n\n\
                    Restart=always";
        let read = |file: &str| (file == "/env").then(|| "# A=3\nA='2'\n".to_owned());
        let service = Service::parse(text, read);
        assert_eq!(
            service.command,
            ["/bin/k3s", "agent", "--a=b c", "2", "-x", "-y"]
        );
        assert_eq!(service.environment["A"], "2");
        assert_eq!(Service::parse("ExecStart=a 'b", read), Service::default());
    }
}
