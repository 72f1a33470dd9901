//! libcni's cache of results, which it keeps until CNI DEL succeeds.

use serde::Deserialize;
use tracer_core::model::{ContainerId, Name, PodName, PodUid};
use tracer_core::node::layout::{Reader, Subject};
use tracer_core::node::observation::Network;

use crate::host::fs::NodeFs;

const RESULTS: Subject = Subject::Detail("the results of CNI plugins");
const CACHE: &str = "/var/lib/cni/results";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    container_id: String,
    network_name: String,
    cni_args: Vec<(String, String)>,
}

pub fn read(fs: &NodeFs, reader: Reader) -> Vec<Network> {
    let cache = fs.canonical(CACHE);
    let files = reader
        .list(RESULTS, &cache)
        .into_iter()
        .filter(|name| !name.ends_with(b"-lo"));
    files
        .filter_map(|name| parse(&reader.read(RESULTS, &cache.join(name))?))
        .collect()
}

fn parse(text: &[u8]) -> Option<Network> {
    let cached: Cached = serde_json::from_slice(text).ok()?;
    let argument = |name: &str| {
        cached
            .cni_args
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    };
    let names = argument("K8S_POD_NAMESPACE").zip(argument("K8S_POD_NAME"));
    Some(Network {
        uid: PodUid::parse(argument("K8S_POD_UID")?)?,
        sandbox: ContainerId::parse(&cached.container_id)?,
        name: Name::new(&cached.network_name),
        pod: names.map(|(namespace, name)| PodName {
            namespace: Name::new(namespace),
            name: Name::new(name),
        }),
    })
}
