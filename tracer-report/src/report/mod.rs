//! Regression runs as people read them.
//!
//! [`wording`] and [`tables`] say everything once. [`text`], [`markdown`] and [`html`]
//! only lay it out.

pub mod html;
mod load;
pub mod markdown;
mod tables;
#[cfg(test)]
mod tests;
pub mod text;
pub mod wording;

use serde::Serialize;
use tracer_core::model::Name;
use tracer_core::model::record::SCHEMA;

pub use self::load::{name, recordings_at};
use crate::stats::{Comparison, Criteria, List, Overview, PodTeardown, Run};

/// A run, with where it came from and what was wrong with its files.
#[derive(Serialize)]
pub struct Report {
    schema: u32,
    /// The paths as they were given.
    sources: Vec<Name>,
    warnings: Vec<String>,
    #[serde(flatten)]
    run: Run,
}

/// Two runs and how they differ.
pub struct Contrast {
    base: Report,
    new: Report,
    pub comparison: Comparison,
}

impl Contrast {
    pub fn new(base: Report, new: Report, criteria: Criteria) -> Self {
        Self {
            comparison: Comparison::new(&base.run, &new.run, criteria),
            base,
            new,
        }
    }

    fn sides(&self) -> [(&'static str, &Report); 2] {
        [("base", &self.base), ("new", &self.new)]
    }
}

impl Serialize for Contrast {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Side<'a> {
            sources: &'a [Name],
            #[serde(flatten)]
            overview: &'a Overview,
            stuck: &'a List<PodTeardown>,
        }
        #[derive(Serialize)]
        struct Fields<'a> {
            schema: u32,
            summary: Vec<String>,
            warnings: Vec<String>,
            #[serde(flatten)]
            comparison: &'a Comparison,
            base: Side<'a>,
            new: Side<'a>,
        }
        let [base, new] = self.sides().map(|(_, report)| Side {
            sources: &report.sources,
            overview: &report.run.overview,
            stuck: &report.run.stuck,
        });
        let fields = Fields {
            schema: SCHEMA,
            summary: wording::verdict(self),
            warnings: wording::caveats_of_both(self),
            comparison: &self.comparison,
            base,
            new,
        };
        fields.serialize(serializer)
    }
}
