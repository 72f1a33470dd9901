//! Hands each record to every view.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tracer_core::model::Name;
use tracer_core::model::record::Record;
use tracer_diagnosis::Checkpoint;

use super::feed::{Feed, Line};
use super::history::{History, Past};
use crate::export::events::Events;
use crate::export::finding_log::FindingLog;
use crate::export::metrics::Metrics;
use crate::export::otlp::{Exporter, Traces};
use crate::output::RecordText;

pub struct Sinks {
    pub feed: Feed,
    history: History,
    metrics: Arc<Metrics>,
    otlp: Option<(Traces, Exporter)>,
    events: Option<Events>,
    story: RecordText,
    log: FindingLog,
}

impl Sinks {
    pub fn new(
        node: &Name,
        history: History,
        metrics: &Arc<Metrics>,
        exporter: Option<Exporter>,
        events: Option<Events>,
    ) -> Self {
        Self {
            feed: Feed::new(node.clone(), metrics.stream_dropped.clone()),
            history,
            metrics: Arc::clone(metrics),
            otlp: exporter.map(|exporter| (Traces::default(), exporter)),
            events,
            story: RecordText::default(),
            log: FindingLog::default(),
        }
    }

    /// Brings the views to where the last run left them. That run has sent its spans.
    pub fn replay(&mut self, past: &Past) {
        let mut traces = self.otlp.as_mut().map(|(traces, _)| traces);
        past.replay(|record, json| {
            self.feed.restore(record, json);
            if let Some(traces) = &mut traces {
                traces.push(record);
            }
        });
        self.feed.continue_after(past.last_seq);
        if let Some((traces, stopped)) = traces.zip(past.stopped) {
            traces.expire(stopped);
            if past.was_orderly {
                traces.finish();
            }
        }
    }

    pub fn publish(&mut self, records: &[Record], checkpoints: Vec<Checkpoint>) {
        let lines: Vec<Line> = records
            .iter()
            .map(|record| Line::new(record, &mut self.story))
            .collect();
        let saved: Vec<(u64, Bytes)> = lines.iter().map(|it| (it.seq, it.json.clone())).collect();
        self.history.save(saved, checkpoints);
        for (record, line) in records.iter().zip(lines) {
            self.metrics.observe(record);
            self.log.observe(record);
            if let Some((traces, exporter)) = &mut self.otlp {
                exporter.push(traces.push(record));
            }
            if let Some(events) = &self.events {
                events.observe(record);
            }
            self.feed.push(record, line);
        }
    }

    pub fn upkeep(&mut self, checkpoints: Vec<Checkpoint>) {
        self.history.save(Vec::new(), checkpoints);
        if let Some((traces, exporter)) = &mut self.otlp {
            exporter.push(traces.expire(Timestamp::now()));
        }
    }

    pub async fn finish(self, patience: Duration) {
        self.feed.close();
        let export = async {
            if let Some((mut traces, exporter)) = self.otlp {
                exporter.push(traces.finish());
                exporter.finish(patience).await;
            }
        };
        tokio::join!(export, self.history.finish(patience));
    }
}
