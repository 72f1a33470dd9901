//! Finding a node's daemon, and asking it through a port-forward.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tracer_core::model::Gap;
use ureq::Agent;

use crate::answer::Answer;
use crate::cli::Cli;
use crate::kubectl::{Forward, Kubectl, Scope};
use crate::objects::Pod;
use crate::reply;

const LABEL: &str = "--selector=app.kubernetes.io/name=podhold";
const USUAL_NAMESPACE: &str = "podhold";
/// The chart's annotations on a daemon's pod.
const PORT: &str = "podhold/api-port";
const READER: &str = "podhold/api-reader";
const DEADLINE: Duration = Duration::from_secs(30);

pub struct Daemon {
    forward: Forward,
    token: Option<String>,
    agent: Agent,
}

impl Daemon {
    pub fn on(node: &str, kubectl: &Kubectl, cli: &Cli) -> Result<Self> {
        let (Pod { metadata, .. }, port) = find(node, kubectl, cli)?;
        let scope = Scope::Namespace(&metadata.namespace);
        let token = metadata.annotations.get(READER).map(|reader| {
            // The cluster itself takes no token for this audience.
            let create = ["create", "token", "--audience=podhold", "--duration=10m"];
            ensure!(
                !reader.starts_with('-'),
                "{READER} names no service account"
            );
            let token = kubectl.read(scope, &[&create[..], &[reader]].concat())?;
            Ok(String::from_utf8_lossy(&token).trim().to_owned())
        });
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(DEADLINE));
        Ok(Self {
            token: token.transpose()?,
            forward: kubectl.forward(&metadata.namespace, &metadata.name, port)?,
            agent: config.build().into(),
        })
    }

    /// The verdict on one pod, or on each that the node is tearing down.
    pub fn why(&self, pod: Option<&str>) -> Result<Answer> {
        let url = format!("http://127.0.0.1:{}/v1/why", self.forward.port);
        let mut request = self.agent.get(url).query("pod", pod.unwrap_or_default());
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let mut response = request.call().context("its daemon does not answer")?;
        let text = response.body_mut().read_to_string()?;
        let status = response.status();
        if !status.is_success() {
            let refusal: Value = serde_json::from_str(&text).unwrap_or_default();
            bail!(
                "its daemon says: {}",
                refusal["error"].as_str().unwrap_or(status.as_str())
            );
        }
        let says = |header| response.headers().get(header).map(|value| value == "true");
        let is_blocked = says("podhold-blocked").context("it is no podhold daemon that answers")?;
        let answer = reply::read(&text)?;
        if !is_blocked && says("podhold-inconclusive") == Some(true) {
            let gaps: Vec<_> = answer.document.gaps.iter().map(Gap::sentence).collect();
            bail!(
                "its daemon cannot read the node, so it has no verdict. {}",
                gaps.join(". ")
            );
        }
        // The daemon's release may know of more that blocks than this one does.
        Ok(Answer {
            is_blocked,
            ..answer
        })
    }
}

fn find(node: &str, kubectl: &Kubectl, cli: &Cli) -> Result<(Pod, u16)> {
    let on_node = format!("--field-selector=spec.nodeName={node}");
    let list = |scope| kubectl.list_pods::<Pod>(scope, &[LABEL, &on_node]);
    let mut pods = match &cli.daemon_namespace {
        Some(namespace) => list(Scope::Namespace(namespace)),
        None => list(Scope::All).or_else(|_| list(Scope::Namespace(USUAL_NAMESPACE))),
    }?;
    // Any tenant can put the label on a pod, but not give it the host's namespaces.
    pods.retain(|pod| pod.spec.host_pid || pod.spec.host_network);
    let is_running = |pod: &Pod| pod.status.phase == "Running";
    let is_ready = |pod: &Pod| {
        pod.status
            .condition("Ready")
            .is_some_and(|it| it.status == "True")
    };
    let best = pods.into_iter().max_by_key(|pod| {
        (
            is_running(pod),
            pod.spec.host_pid,
            !pod.is_deleted(),
            is_ready(pod),
        )
    });
    let pod = best.context("no podhold daemon runs there")?;
    if !is_running(&pod) {
        bail!("its daemon, {}, is {}", pod.title(), pod.status.phase);
    }
    let port = pod
        .metadata
        .annotations
        .get(PORT)
        .and_then(|port| port.parse().ok());
    let port = port.with_context(|| format!("its daemon, {}, serves no API", pod.title()))?;
    Ok((pod, port))
}
