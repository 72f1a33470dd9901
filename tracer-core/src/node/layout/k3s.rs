//! k3s's configuration files, which stand for its command line.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// The flags that a `config.yaml` and its drop-ins come to. A later file's key replaces an earlier
/// one's, unless it [ends in `+`].
///
/// [ends in `+`]: https://github.com/k3s-io/k3s/blob/f646604010affc6a1d3233a8a0870bca46bf80cf/pkg/configfilearg/parser.go
pub fn k3s_config_flags(files: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut merged: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for text in files {
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
        let Ok(Value::Object(file)) = serde_saphyr::from_str_with_options(&text, options) else {
            continue;
        };
        for (key, value) in file {
            let values = merged.entry(key.trim_end_matches('+').into()).or_default();
            if !key.ends_with('+') {
                values.clear();
            }
            match value {
                Value::Array(items) => values.extend(items),
                Value::Null => {}
                one => values.push(one),
            }
        }
    }
    let flags = merged.iter().flat_map(|(key, values)| {
        values.iter().map(move |value| match value {
            Value::String(text) => format!("--{key}={text}"),
            other => format!("--{key}={other}"),
        })
    });
    flags.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_in_replaces_a_key_or_adds_to_it() {
        let files = [
            "node-name: old\nkubelet-arg:\n- v=2\ndocker: true",
            "not: [yaml",
            "node-name: new\nkubelet-arg+: root-dir=/k\ndata-dir:",
        ];
        assert_eq!(
            k3s_config_flags(files.map(str::to_owned)),
            [
                "--docker=true",
                "--kubelet-arg=v=2",
                "--kubelet-arg=root-dir=/k",
                "--node-name=new"
            ]
        );
    }
}
