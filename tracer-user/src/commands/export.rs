//! `export`: recordings as OTLP traces.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tracer_core::model::record::SCHEMA;
use tracer_core::model::text::count;
use tracing::warn;

use crate::cli::ExportArgs;
use crate::exit::Exit;
use crate::export::otlp::{Backoff, Client, Config, Failure, NodeSpan, Traces};
use crate::output::Output;
use tracer_report::recording::Reader;
use tracer_report::report::recordings_at;

/// How long one batch is tried: of itself, and while the collector says when to come back.
const TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT_WHEN_THROTTLED: Duration = Duration::from_secs(120);

#[derive(Serialize)]
struct Summary {
    schema: u32,
    endpoint: String,
    traces: u64,
    spans: u64,
    rejected_spans: u64,
}

pub async fn run(args: &ExportArgs, out: &mut Output) -> Result<Exit> {
    let config = Config::from_environment(&args.otlp)?.context(
        "there is nowhere to export to: pass --otlp-endpoint, or set OTEL_EXPORTER_OTLP_ENDPOINT \
         with neither OTEL_SDK_DISABLED nor OTEL_TRACES_EXPORTER=none",
    )?;
    let mut export = Export {
        summary: Summary {
            schema: SCHEMA,
            endpoint: config.destination(),
            traces: 0,
            spans: 0,
            rejected_spans: 0,
        },
        client: Client::new(config)?,
        batch: Vec::new(),
        batch_bytes: 0,
    };
    if let Err(error) = export.recordings(args).await {
        return Err(match export.summary.spans {
            0 => error,
            spans => error.context(format!("stopped after {}", count(spans, "span"))),
        });
    }
    let summary = &export.summary;
    let (traces, spans) = (count(summary.traces, "trace"), count(summary.spans, "span"));
    out.result(
        summary,
        format_args!("Sent {traces}, {spans}, to {}\n", summary.endpoint),
    )?;
    let rejected = count(summary.rejected_spans, "span");
    ensure!(
        summary.rejected_spans == 0,
        "the collector rejected {rejected}"
    );
    Ok(Exit::Clear)
}

struct Export {
    client: Client,
    summary: Summary,
    batch: Vec<NodeSpan>,
    batch_bytes: usize,
}

impl Export {
    async fn recordings(&mut self, args: &ExportArgs) -> Result<()> {
        let files = args.files.iter().map(|path| recordings_at(path));
        let (mut traces, mut has_records) = (Traces::default(), false);
        for file in files.collect::<Result<Vec<_>>>()?.concat() {
            let mut reader = Reader::open(&file)?;
            for record in reader.by_ref() {
                self.add(traces.push(&record?)).await?;
                has_records = true;
            }
            if let Some(cut_off) = reader.cut_off() {
                warn!("{cut_off}");
            }
            if let Some(damage) = reader.damage() {
                warn!("{damage}");
            }
        }
        ensure!(has_records, "there is no whole record to export");
        self.add(traces.finish()).await?;
        self.flush().await
    }

    async fn add(&mut self, spans: Vec<NodeSpan>) -> Result<()> {
        for span in spans {
            self.batch_bytes += span.span.encoded_len();
            self.batch.push(span);
            if self.client.is_full(self.batch.len(), self.batch_bytes) {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let (batch, summary) = (std::mem::take(&mut self.batch), &mut self.summary);
        self.batch_bytes = 0;
        if batch.is_empty() {
            return Ok(());
        }
        let (began, mut backoff, endpoint) =
            (Instant::now(), Backoff::default(), &summary.endpoint);
        let rejection = loop {
            match self.client.send(&batch).await {
                Ok(rejection) => break rejection,
                Err(Failure::Final { reason }) => bail!("{endpoint} refuses the spans: {reason}"),
                Err(Failure::Transient { reason, wait }) => {
                    let limit = wait.map_or(TIMEOUT, |_| TIMEOUT_WHEN_THROTTLED);
                    let wait = backoff.next(wait);
                    ensure!(
                        began.elapsed() + wait < limit,
                        "cannot export to {endpoint}: {reason}"
                    );
                    warn!(
                        "{endpoint}: {reason}; trying again in {:.1}s",
                        wait.as_secs_f32()
                    );
                    sleep(wait).await;
                }
            }
        };
        if let Some(rejection) = rejection {
            warn!(
                "{endpoint} rejected {}: {}",
                count(rejection.spans, "span"),
                rejection.reason
            );
            summary.rejected_spans += rejection.spans;
        }
        let roots = batch.iter().filter(|it| it.span.parent_span_id.is_empty());
        summary.traces += roots.count() as u64;
        summary.spans += batch.len() as u64;
        Ok(())
    }
}
