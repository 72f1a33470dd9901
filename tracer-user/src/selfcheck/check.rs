//! One line of `doctor`'s report.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Verdicts are given, and say what they miss.
    Limited,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Health,
    pub detail: String,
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
