//! From what the user names to an answer for each pod.

use std::collections::BTreeMap;
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use tracer_core::model::text;

use crate::answer::{self, Answer};
use crate::cli::{Cli, WhyArgs};
use crate::daemon::Daemon;
use crate::explain::{Explanation, NodeHealth};
use crate::kubectl::{Kubectl, Scope};
use crate::objects::Pod;

/// Each takes a kubectl process.
const NODES_AT_ONCE: usize = 8;

pub fn run(cli: &Cli, args: &WhyArgs) -> Result<Vec<Result<Answer>>> {
    let kubectl = &Kubectl::new(cli);
    let selector = args.pod.as_deref().map(|pod| {
        pod.strip_prefix("pod/")
            .or(pod.strip_prefix("pods/"))
            .unwrap_or(pod)
    });
    if let Some(node) = &args.node {
        let selector = selector.map(|pod| match &cli.namespace {
            Some(namespace) if !pod.contains('/') => format!("{namespace}/{pod}"),
            _ => pod.to_owned(),
        });
        let answer = Daemon::on(node, kubectl, cli).and_then(|it| it.why(selector.as_deref()));
        return Ok(vec![
            answer.with_context(|| format!("cannot ask the node {node}")),
        ]);
    }
    let scope = match (&cli.namespace, cli.all_namespaces) {
        (_, true) => Scope::All,
        (Some(namespace), _) => Scope::Namespace(namespace),
        (None, _) => Scope::Current,
    };
    let pods = match selector {
        Some(selector) => vec![select(kubectl, scope, selector)?],
        None => kubectl
            .list_pods(scope, &[])?
            .into_iter()
            .filter(Pod::is_deleted)
            .collect(),
    };
    if pods.is_empty() {
        return Ok(vec![Ok(nothing(scope))]);
    }

    let mut nodes: BTreeMap<Option<&str>, Vec<&Pod>> = BTreeMap::new();
    for pod in &pods {
        nodes
            .entry(pod.spec.node_name.as_deref())
            .or_default()
            .push(pod);
    }
    let mut answers = Vec::new();
    for group in Vec::from_iter(nodes).chunks(NODES_AT_ONCE) {
        thread::scope(|threads| {
            let asking = group
                .iter()
                .map(|(node, pods)| threads.spawn(|| ask(*node, pods, kubectl, cli)));
            for thread in asking.collect::<Vec<_>>() {
                answers.extend(
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
        });
    }
    Ok(answers)
}

fn nothing(scope: Scope) -> Answer {
    Answer {
        text: format!(
            "No pod is being deleted {}.\n",
            text::printable(&place(scope))
        ),
        document: answer::empty(),
        is_blocked: false,
    }
}

fn place(scope: Scope) -> String {
    match scope {
        Scope::Current => "in the current namespace (-A looks in all)".to_owned(),
        Scope::Namespace(namespace) => format!("in the namespace {namespace}"),
        Scope::All => "in any namespace".to_owned(),
    }
}

/// A name comes before a UID.
fn select(kubectl: &Kubectl, scope: Scope, selector: &str) -> Result<Pod> {
    let (scope, name) = match selector.split_once('/') {
        Some((namespace, name)) => (Scope::Namespace(namespace), name),
        None => (scope, selector),
    };
    let is_made_of = |allowed: fn(char) -> bool| {
        !name.is_empty() && name.chars().all(|it| allowed(it) || it == '-')
    };
    let mut pods: Vec<Pod> = match scope {
        _ if !is_made_of(|it| it.is_ascii_alphanumeric() || it == '.') => Vec::new(),
        Scope::All => {
            kubectl.list_pods(scope, &[&format!("--field-selector=metadata.name={name}")])?
        }
        _ => Vec::from_iter(kubectl.get(scope, "pod", name)?),
    };
    if pods.is_empty() && is_made_of(|it| it.is_ascii_hexdigit()) {
        pods = kubectl.list_pods(scope, &[])?;
        pods.retain(|pod| {
            pod.metadata.uid.starts_with(name) || pod.uid_on_node().starts_with(name)
        });
    }
    if pods.len() > 1 {
        let lines = pods
            .iter()
            .map(|pod| format!("\n  {}  {}", pod.metadata.uid, pod.title()));
        bail!(
            "\"{name}\" is ambiguous; name one of these pods:{}",
            lines.collect::<String>()
        );
    }
    pods.pop().with_context(|| {
        format!(
            "no pod \"{name}\" {}. If it was deleted by force, --node NAME shows what is left of it there",
            place(scope)
        )
    })
}

fn ask(node: Option<&str>, pods: &[&Pod], kubectl: &Kubectl, cli: &Cli) -> Vec<Result<Answer>> {
    let Some(node) = node else {
        let explain = |pod: &&Pod| Explanation::of_unscheduled(pod).answer();
        return pods.iter().map(explain).collect();
    };
    let health = kubectl
        .get(Scope::Current, "node", node)
        .map_or(NodeHealth::Fine, NodeHealth::of);
    let daemon = if health.may_answer() {
        Daemon::on(node, kubectl, cli).map_err(|error| format!("{error:#}"))
    } else {
        Err("it cannot be reached".to_owned())
    };
    let answer = |pod: &&Pod| {
        let asked = daemon.as_ref().map_err(String::clone).and_then(|daemon| {
            // Any pod can claim to be a mirror, and the daemon knows which ones are.
            daemon
                .why(Some(&pod.metadata.uid))
                .map_err(|error| format!("{error:#}"))
        });
        asked.or_else(
            |silence| match Explanation::of(pod, node, &health, &silence) {
                Some(explanation) => explanation.answer(),
                None => Err(anyhow!(
                    "only the node {node} can explain {}, but: {silence}\n\
                 To look there without a daemon, with podhold's image as IMAGE:\n  \
                 kubectl debug node/{node} -it --profile=sysadmin --image=IMAGE -- podhold why {}",
                    pod.title(),
                    pod.uid_on_node()
                )),
            },
        )
    };
    pods.iter().map(answer).collect()
}
