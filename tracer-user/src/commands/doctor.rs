//! `doctor`: what works on this node, what does not, and how to fix it.

use std::fmt::{self, Display};

use serde::Serialize;
use tracer_core::model::record::SCHEMA;
use tracer_core::model::text;

use crate::cli::{DoctorArgs, NodeArgs};
use crate::exit::Exit;
use crate::output::{Output, style};
use crate::selfcheck::{self, Check, Health};
use crate::sources::{self, ApiServer, KubeletFallback};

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
        let api = ApiServer::connect(args, node, KubeletFallback::AlsoWhenRefused).await;
        for source in sources::all(args, node, api.as_ref().ok().cloned().flatten()) {
            checks.push(source.check().await);
        }
        if let Err(error) = api {
            checks.retain(|check| check.name != sources::api::CHECK_NAME);
            checks.push(Check::failed(sources::api::CHECK_NAME, error));
        }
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
