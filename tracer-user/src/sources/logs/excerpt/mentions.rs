//! The ways in which a log names a pod.

use aho_corasick::AhoCorasick;
use memchr::memmem;
use tracer_core::model::{ContainerId, Name, PodRef};

const ID_LENGTH: usize = 64;
/// A container that crashes gets a new id every few minutes.
const MOST_LEARNT: usize = 256;
/// What kubelet and the runtimes write before the id of a pod's container or sandbox.
const ID_KEYS: [&str; 5] = [
    "containerID",
    "SandboxID",
    "Data",
    "sandbox id",
    "container id",
];
/// `containerID="containerd://` is the longest way from a key to its id.
const KEY_REACH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    /// A UID, or a container's id.
    Id,
    /// Another pod may have had the name before or since.
    Name,
    /// Other pods may use the volume too. The lines on its staging name no pod.
    Volume,
}

#[derive(Clone)]
pub struct Mentions {
    patterns: Vec<(String, By)>,
    search: Option<AhoCorasick>,
    learnt: Vec<ContainerId>,
}

impl Mentions {
    /// `volumes` are names and handles.
    pub fn new(
        pods: &[PodRef],
        containers: impl IntoIterator<Item = ContainerId>,
        volumes: impl IntoIterator<Item = Name>,
    ) -> Self {
        let mut patterns = Vec::new();
        for pod in pods {
            // systemd's cgroups have underscores.
            let uid = pod.uid.as_str();
            patterns.extend([uid.to_owned(), uid.replace('-', "_")].map(|it| (it, By::Id)));
            if let Some((namespace, name)) = pod.exact() {
                let in_json = format!(r#""name":"{name}","namespace":"{namespace}""#);
                patterns.extend([format!("{namespace}/{name}"), in_json].map(|it| (it, By::Name)));
            }
        }
        patterns.extend(containers.into_iter().map(|id| (id.to_string(), By::Id)));
        patterns.extend(volumes.into_iter().map(|it| (it.to_string(), By::Volume)));
        patterns.retain(|(pattern, _)| !pattern.is_empty());
        let mut mentions = Self {
            patterns,
            search: None,
            learnt: Vec::new(),
        };
        mentions.compile();
        mentions
    }

    fn compile(&mut self) {
        self.search = AhoCorasick::new(self.patterns.iter().map(|(pattern, _)| pattern)).ok();
    }

    /// The containers that only the logs have tied to the pods.
    pub fn learnt(&self) -> &[ContainerId] {
        &self.learnt
    }

    /// Whether a message is about one of the pods.
    pub(super) fn take(&mut self, message: &[u8]) -> bool {
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.');
        let matches = self.search.iter();
        let matches = matches.flat_map(|search| search.find_overlapping_iter(message));
        let mentions = Vec::from_iter(matches.filter_map(|found| {
            let around = [message[..found.start()].last(), message.get(found.end())];
            let by = self.patterns[found.pattern().as_usize()].1;
            (by == By::Id || !around.into_iter().flatten().any(is_in_name)).then_some(by)
        }));
        let has = |word: &str| memmem::find(message, word.as_bytes()).is_some();
        if mentions.contains(&By::Id) {
            self.learn_containers(message);
            return true;
        }
        (mentions.contains(&By::Name) && !has("UID"))
            || (mentions.contains(&By::Volume) && has("olume") && !has("pod"))
    }

    fn learn_containers(&mut self, message: &[u8]) {
        let keys = ID_KEYS
            .iter()
            .flat_map(|key| memmem::find_iter(message, key));
        for at in keys {
            let near = &message[at..message.len().min(at + KEY_REACH + ID_LENGTH)];
            let mut runs = near.split(|byte| !byte.is_ascii_hexdigit());
            let id = runs.find(|run| run.len() == ID_LENGTH);
            if let Some(id) = id.and_then(ContainerId::parse)
                && self.learnt.len() < MOST_LEARNT
                && !self.patterns.iter().any(|(known, _)| known == id.as_str())
            {
                self.patterns.push((id.to_string(), By::Id));
                self.learnt.push(id);
                self.compile();
            }
        }
    }
}
