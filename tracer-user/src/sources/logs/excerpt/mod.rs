//! The lines of kubelet's and the runtime's logs that are about some pods, as they were written.

mod mentions;
mod reading;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracer_core::model::{LogWriter, mask_credentials, text};

pub use self::mentions::Mentions;
use super::place::Finder;
use crate::cli::NodeArgs;
use crate::platform::LocalNode;
use crate::sources::error::no_answer;

/// For each log.
const DEADLINE: Duration = Duration::from_secs(10);
/// Of the messages of each log. An error that is repeated for days has no end.
const FIRST_BYTES: usize = 512 << 10;
const LAST_BYTES: usize = 1536 << 10;
const LONGEST_MESSAGE: usize = 256 << 10;

/// Each message has its credentials masked, and may have several lines.
#[derive(Default)]
pub struct Excerpt {
    pub first: Vec<String>,
    /// How many messages between the first and the last there was no room for.
    pub omitted: usize,
    pub last: VecDeque<String>,
    /// Why it is not whole.
    pub gap: Option<String>,
    first_bytes: usize,
    last_bytes: usize,
}

impl Excerpt {
    fn unread(reason: String) -> Self {
        Self {
            gap: Some(reason),
            ..Self::default()
        }
    }

    fn push(&mut self, message: String) {
        if self.first_bytes < FIRST_BYTES {
            self.first_bytes += message.len();
            return self.first.push(message);
        }
        self.last_bytes += message.len();
        self.last.push_back(message);
        while self.last_bytes > LAST_BYTES
            && let Some(oldest) = self.last.pop_front()
        {
            self.last_bytes -= oldest.len();
            self.omitted += 1;
        }
    }
}

/// `mentions` learns the ids of the pods' containers on the way. A journal is read from `since` on.
pub async fn excerpts(
    args: &NodeArgs,
    node: &LocalNode,
    mentions: &mut Mentions,
    since: Timestamp,
) -> Vec<(LogWriter, Excerpt)> {
    let mut excerpts = Vec::new();
    let patience = args.request_timeout.extend(DEADLINE);
    // kubelet's lines tie a container to its pod, and most of the runtime's have only the container.
    for writer in [LogWriter::Kubelet, LogWriter::Runtime] {
        if args.no_logs {
            excerpts.push((writer, Excerpt::unread("--no-logs".to_owned())));
            continue;
        }
        let finder = Finder::new(args, node.clone());
        let mut sieve = Sieve::new(mentions.clone());
        let reading = spawn_blocking(move || {
            let deadline = Instant::now() + patience;
            let mut take = |line: &[u8], time| {
                sieve.line(line, time);
                Instant::now() < deadline
            };
            let read = |place| reading::read(&place, since, &mut take);
            sieve.excerpt.gap = finder.find(writer).and_then(read).err();
            sieve.end_message();
            sieve
        });
        // A read of a stalled disk never returns.
        let excerpt = match timeout(patience * 2, reading).await {
            Ok(Ok(sieve)) => {
                *mentions = sieve.mentions;
                sieve.excerpt
            }
            _ => Excerpt::unread(no_answer(patience).to_string()),
        };
        excerpts.push((writer, excerpt));
    }
    excerpts
}

/// Joins lines to messages, and keeps those that mention the pods.
struct Sieve {
    mentions: Mentions,
    message: Vec<u8>,
    /// Of the journal's entry. Not every writer puts the year and the zone in its lines.
    time: Option<Timestamp>,
    excerpt: Excerpt,
}

impl Sieve {
    fn new(mentions: Mentions) -> Self {
        Self {
            mentions,
            message: Vec::new(),
            time: None,
            excerpt: Excerpt::default(),
        }
    }

    fn line(&mut self, line: &[u8], time: Option<Timestamp>) {
        /// klog's blocks are indented, and the rest is how kubelet quotes `mount` and `umount`.
        const CONTINUATIONS: [&str; 7] = [
            " ",
            "\t",
            "Mounting ",
            "Unmounting ",
            "Output:",
            "mount",
            "umount",
        ];
        let mut starts = CONTINUATIONS.iter();
        if starts.any(|start| line.starts_with(start.as_bytes())) {
            self.message.push(b'\n');
        } else {
            self.end_message();
            self.time = time;
        }
        self.message.extend_from_slice(line.trim_ascii_end());
        self.message.truncate(LONGEST_MESSAGE);
    }

    fn end_message(&mut self) {
        if self.mentions.take(&self.message) {
            let message = text::decode(self.message.trim_ascii_start());
            let time = self.time.map(|time| format!("{time:.6} "));
            self.excerpt
                .push(time.unwrap_or_default() + &mask_credentials(&message));
        }
        self.message.clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_messages_are_found_by_its_uid_its_name_and_its_containers() {
        let id = "c0".repeat(32);
        let pod = json!({"uid": "9f00e058", "namespace": "shop", "name": "web-1"});
        let pods = [serde_json::from_value(pod).unwrap()];
        let lines = [
            (
                true,
                r#"I0102 "SyncLoop DELETE" pods=["shop/web-1"]"#.to_owned(),
            ),
            (
                false,
                r#"I0102 "SyncLoop DELETE" pods=["shop/web-10"]"#.into(),
            ),
            (
                false,
                r#"I0102 "Killing" pod="shop/web-1" podUID="successor""#.into(),
            ),
            (false, format!("level=info msg=\"{id} is not yet known\"")),
            (
                true,
                format!(r#"I0102 "Killing" podUID="9f00e058" containerID="containerd://{id}""#),
            ),
            (true, format!("level=info msg=\"StopContainer for {id}\"")),
            (true, "E0102 \"Error syncing pod\" err=<".into()),
            (true, "\tumount: target is busy".into()),
            (true, " > podUID=\"9f00e058\"".into()),
            (false, "E0102 something else".into()),
            (false, "Output: of that".into()),
        ];
        let mut sieve = Sieve::new(Mentions::new(&pods, [], []));
        for (_, line) in &lines {
            sieve.line(line.as_bytes(), None);
        }
        sieve.end_message();
        let wanted = lines.iter().filter(|(is_wanted, _)| *is_wanted);
        let wanted = Vec::from_iter(wanted.map(|(_, line)| line.as_str()));
        assert_eq!(sieve.excerpt.first.join("\n"), wanted.join("\n"));
    }
}
