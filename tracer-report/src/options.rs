//! The options that `podhold` and its kubectl plugin both take.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::SignedDuration;

use crate::stats::By;

/// `90s`, `1m30s`, `250ms`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<SignedDuration>().ok()).and_then(|signed| signed.try_into().ok()),
    };
    parsed
        .filter(|duration| *duration <= YEAR)
        .ok_or_else(|| "expected a duration of up to a year, such as 250ms, 90s or 2m30s".into())
}

pub fn grouping() -> impl TypedValueParser<Value = By> {
    PossibleValuesParser::new(By::NAMES).try_map(|name| name.parse::<By>())
}
