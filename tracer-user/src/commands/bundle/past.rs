//! What the history adds to the evidence.

use std::collections::VecDeque;

use anyhow::Result;
use tracer_core::model::record::Body;
use tracer_core::model::{Finding, LogQuote, ResourceRef};
use tracer_diagnosis::TenantFilter;
use tracer_report::history::{History, HistoryBuilder, Selection};
use tracer_report::spool::Spool;

use super::subject::Subject;

/// Of logged errors, and of volumes. `history.json` has them all.
const MOST: usize = 200;

/// The history of the subject alone, without the names of other tenants.
pub fn narrow(
    history: &History,
    subject: &Subject,
    filter: &mut TenantFilter,
    spool: Spool,
) -> Result<History> {
    let mut narrowed = HistoryBuilder::new(Selection::default(), spool);
    for past in history.pods() {
        let past = past?;
        for record in past.timeline().take_while(|_| subject.has(&past.pod.uid)) {
            narrowed.add(&filter.record(record?)?)?;
        }
    }
    Ok(narrowed.finish().detailed())
}

/// The latest that findings have named, each once.
#[derive(Default)]
pub struct Named {
    pub logged_errors: VecDeque<LogQuote>,
    pub volumes: VecDeque<ResourceRef>,
}

impl Named {
    pub fn add_history(&mut self, history: &History) -> Result<()> {
        for past in history.pods() {
            for record in past?.timeline() {
                if let Body::Finding(found) = record?.body {
                    self.add(&found.finding);
                }
            }
        }
        Ok(())
    }

    pub fn add(&mut self, finding: &Finding) {
        if let Some(quote) = &finding.logged {
            self.logged_errors.retain(|it| it.message != quote.message);
            self.logged_errors.push_front(quote.clone());
            self.logged_errors.truncate(MOST);
        }
        if let Some(volume) = finding
            .resource
            .as_ref()
            .filter(|it| !self.volumes.contains(it))
        {
            self.volumes.push_front(volume.clone());
            self.volumes.truncate(MOST);
        }
    }
}
