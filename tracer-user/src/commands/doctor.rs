//! `doctor`: what works on this node, what does not, and how to fix it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;
use tracer_core::observation::{ContainerState, Runtime};
use tracer_core::record::SCHEMA;
use tracer_core::text;

use super::Exit;
use crate::cli::{DoctorArgs, NodeArgs};
use crate::output::{Output, style};
use crate::platform::Node;
use crate::selfcheck;
use crate::sources::{ApiServer, Question, ask_runtime};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    /// Verdicts are given, and say what they miss.
    Limited,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    status: Health,
    detail: String,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Display) -> Self {
        Self::new(name, Health::Ok, detail)
    }

    pub fn limited(name: &'static str, detail: impl Display) -> Self {
        Self::new(name, Health::Limited, detail)
    }

    pub fn failed(name: &'static str, detail: impl Display) -> Self {
        Self::new(name, Health::Failed, detail)
    }

    fn new(name: &'static str, status: Health, detail: impl Display) -> Self {
        Self {
            name,
            status,
            detail: format!("{detail:#}"),
        }
    }
}

#[derive(Serialize)]
struct Diagnosis {
    schema: u32,
    version: &'static str,
    ok: bool,
    checks: Vec<Check>,
}

pub async fn run(doctor: &DoctorArgs, args: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let (mut checks, node) = selfcheck::examine(doctor, args);
    if let Some(node) = &node {
        checks.push(check_runtime(node).await);
        checks.push(check_api_server(args, node).await);
    }
    let diagnosis = Diagnosis {
        schema: SCHEMA,
        version: env!("CARGO_PKG_VERSION"),
        ok: checks.iter().all(|check| check.status != Health::Failed),
        checks,
    };
    out.result(&diagnosis, &diagnosis)?;
    Ok(if diagnosis.ok {
        Exit::Clear
    } else {
        Exit::Failed
    })
}

async fn check_runtime(node: &Node) -> Check {
    const NAME: &str = "runtime";
    const COST: &str = "Without it, runtime_mismatch cannot be told";
    let endpoint = node.runtime_endpoint().map(|endpoint| endpoint.path);
    match ask_runtime(node.clone(), Question::default()).await {
        Runtime::Answered(containers) => {
            let running = containers
                .iter()
                .filter(|listed| listed.state == ContainerState::Running);
            let pods: BTreeSet<_> = running.map(|listed| &listed.container.uid).collect();
            let pods = text::count(pods.len(), "pod");
            Check::ok(
                NAME,
                format!("{} runs {pods}", endpoint.unwrap_or_default()),
            )
        }
        Runtime::NotAsked => Check::limited(
            NAME,
            format!("no CRI socket found; pass --runtime-endpoint. {COST}"),
        ),
        Runtime::Silent { endpoint, reason } | Runtime::Unusable { endpoint, reason } => {
            Check::limited(NAME, format!("{endpoint}: {reason}. {COST}"))
        }
    }
}

async fn check_api_server(args: &NodeArgs, node: &Node) -> Check {
    const NAME: &str = "API server";
    const COST: &str = "Without it, finalizers and the time of a delete request are not known";
    let api = match ApiServer::connect(args, node.name()).await {
        Ok(Some(api)) => api,
        Ok(None) => return Check::limited(NAME, format!("not asked; pass --kubeconfig. {COST}")),
        Err(error) => return Check::failed(NAME, error),
    };
    match api.count_pods().await {
        Ok(count) => {
            let pods = text::count(count, "pod");
            Check::ok(NAME, format!("lists {pods} on node {}", node.name()))
        }
        Err(reason) => Check::limited(NAME, format!("{reason}. {COST}")),
    }
}

impl Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.checks.iter().map(|check| check.name.len()).max();
        let width = width.unwrap_or_default();
        for check in &self.checks {
            let (colour, word) = match check.status {
                Health::Ok => (style::GOOD, "ok"),
                Health::Limited => (style::CAUTION, "limited"),
                Health::Failed => (style::BAD, "FAILED"),
            };
            write!(f, "{colour}{word:7}{colour:#}  {:width$}  ", check.name)?;
            let lines: Vec<_> = check.detail.lines().map(text::printable).collect();
            writeln!(f, "{}", lines.join(&format!("\n{:1$}", "", width + 11)))?;
        }
        Ok(())
    }
}
