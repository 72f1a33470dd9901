//! The names and the error in one of kubelet's messages.

use std::borrow::Cow;

use tracer_core::node::observation::Operation::{self, ReachApiServer, RemoveOrphan};

use crate::fact::{self, About, Fact, Failure, Sink};
use crate::pod_errors;
use crate::scan::{self, Value, after, word};

/// A message, after the words by which it was recognised.
pub struct Message<'a> {
    pub rest: &'a str,
    /// `None` if it is not pub structured.
    pub fields: Option<&'a str>,
}

impl<'a> Message<'a> {
    pub fn field(&self, wanted: &str) -> Option<Value<'a>> {
        scan::fields(self.fields?)
            .find(|(key, _)| *key == wanted)
            .map(|(_, value)| value)
    }

    pub fn about(&self) -> About {
        self.about_and_error().0
    }

    pub fn about_and_error(&self) -> (About, Option<Cow<'a, str>>) {
        let Some(fields) = self.fields else {
            let (names, error) = self
                .rest
                .split_at(scan::find(self.rest, ": ").unwrap_or(self.rest.len()));
            return (legacy_names(names), error.get(2..).map(Cow::from));
        };
        let (mut about, mut error) = (About::default(), None);
        for (key, value) in scan::fields(fields) {
            match key {
                "err" => error = Some(value),
                "pod" => about.pod = About::named(value.raw).pod,
                "podUID" | "podID" => about.uid = fact::uid(value.raw),
                "containerID" | "podSandboxID" | "sandboxID" => {
                    about.container = fact::container(value.raw)
                }
                "cgroupName" => about.uid = pod_errors::cgroup_owner(value.raw),
                _ => {}
            }
        }
        (about, error.map(Value::text))
    }

    pub fn fail(&self, operation: Operation, sink: Sink<'_>) {
        let (mut about, Some(error)) = self.about_and_error() else {
            return;
        };
        if operation == RemoveOrphan && self.fields.is_none() {
            about = About::uid(word(self.rest));
        }
        // Up to 1.21 a pod stays until its containers have been removed.
        let is_legacy = self.fields.is_none();
        sink(
            &about,
            Fact::Failed(
                operation,
                Failure {
                    is_legacy,
                    ..Failure::of(&error)
                },
            ),
        );
    }

    /// Reads `source="api" pods=["ns/a","ns/b"]`, or `"api"): "a_ns(uid), b_ns(uid)"`.
    pub fn list(&self, fact: Fact<'_>, sink: Sink<'_>) {
        let source = self
            .field("source")
            .map_or(word(self.rest), |source| source.raw);
        if source == "api" {
            sink(&About::default(), Fact::Succeeded(ReachApiServer));
        }
        let pods = self
            .field("pods")
            .map(|pods| pods.raw)
            .or_else(|| after(self.rest, "): "));
        for pod in pods.unwrap_or_default().split([' ', ',', '[', ']', '"']) {
            if pod.contains('(') {
                sink(&About::described(pod), fact);
            } else if pod.contains('/') {
                sink(&About::named(pod), fact);
            }
        }
    }
}

/// The first quoted word of a sentence is a pod or a container.
fn legacy_names(names: &str) -> About {
    let Some(first) = scan::word_after(names, "\"") else {
        return About::default();
    };
    if first.contains('(') {
        About::described(first)
    } else {
        About::container(first)
    }
}
