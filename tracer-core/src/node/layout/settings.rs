//! What kubelet's command line and configuration file say.

/// The last value of `--name`, given directly or through k3s's `--kubelet-arg`.
pub fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    let value_at = |at: usize, wanted: &str| {
        let rest = arguments[at].strip_prefix("--")?.strip_prefix(wanted)?;
        match rest {
            "" => arguments.get(at + 1).map(String::as_str),
            _ => rest.strip_prefix('='),
        }
    };
    let values = (0..arguments.len()).rev().filter_map(|at| {
        let passed_on = || {
            value_at(at, "kubelet-arg")?
                .trim_start_matches('-')
                .strip_prefix(name)?
                .strip_prefix('=')
        };
        value_at(at, name).or_else(passed_on)
    });
    values.map(|value| value.trim_matches('"')).next()
}

/// kubelet's configuration is JSON or YAML, and only plain top-level strings are wanted of it.
pub fn setting(text: &str, key: &str) -> Option<String> {
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
        return Some(json.get(key)?.as_str()?.to_owned());
    }
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
    (!value.is_empty()).then(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root_dir(line: &str) -> Option<String> {
        let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
        flag(&arguments, "root-dir").map(str::to_owned)
    }

    #[test]
    fn every_spelling_of_a_flag() {
        for line in [
            "kubelet --root-dir=/k",
            "kubelet --root-dir /k --v 2",
            "kubelet --root-dir=/old --root-dir=\"/k\"",
            "k3s agent --kubelet-arg=root-dir=/k",
            "k3s agent --kubelet-arg --root-dir=/k --kubelet-arg v=2",
        ] {
            assert_eq!(root_dir(line).as_deref(), Some("/k"), "{line}");
        }
        for line in [
            "kubelet --root-dirs=/k",
            "kubelet --root-dir",
            "kubelet root-dir=/k",
        ] {
            assert_eq!(root_dir(line), None, "{line}");
        }
    }

    #[test]
    fn settings_in_yaml_and_json() {
        for text in [
            "a: 1\npodLogsDir: \"/l\" # moved\n",
            "podLogsDir: /l",
            r#"{"podLogsDir": "/l"}"#,
        ] {
            assert_eq!(setting(text, "podLogsDir").as_deref(), Some("/l"), "{text}");
        }
        for text in ["podLogsDir: \"\"", "nested:\n  podLogsDir: /l", "{}"] {
            assert_eq!(setting(text, "podLogsDir"), None, "{text}");
        }
    }
}
