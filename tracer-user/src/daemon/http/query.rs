//! A request's parameters, with refusals that say what each must be.

use std::collections::HashMap;

use clap::ValueEnum;
use hyper::{StatusCode, Uri};
use tracer_core::model::Name;

use super::reply::Refusal;
use crate::output::Format;

/// An empty parameter is as good as none.
pub struct Query(HashMap<String, String>);

impl Query {
    /// A mistyped filter must not give the whole stream.
    pub fn parse(uri: &Uri, known: &[&str]) -> Result<Self, Refusal> {
        let query = uri.query().unwrap_or_default();
        let mut values = HashMap::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            let fault = if known.is_empty() {
                "is not taken here".to_owned()
            } else if !known.contains(&&*name) {
                format!("is none of {}", known.join(", "))
            } else if values.insert(name.clone(), value).is_some() {
                "is given twice".to_owned()
            } else {
                continue;
            };
            let reason = format!("the parameter \"{}\" {fault}", Name::new(name));
            return Err(Refusal::new(StatusCode::BAD_REQUEST, reason));
        }
        values.retain(|_, value| !value.is_empty());
        Ok(Self(values))
    }

    pub fn get<T>(
        &self,
        name: &str,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let refusal = || Refusal::new(StatusCode::BAD_REQUEST, format!("{name} must be {what}"));
        let value = self.0.get(name);
        value
            .map(|value| parse(value).ok_or_else(refusal))
            .transpose()
    }

    pub fn format(&self) -> Result<Format, Refusal> {
        let format = self.get("format", "json or text", |text| {
            Format::from_str(text, false).ok()
        });
        Ok(format?.unwrap_or(Format::Json))
    }
}
