//! A daemon's verdict, from whichever release it is.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{Report, Verdict};

use crate::answer::Answer;

pub fn read(json: &str) -> Result<Answer> {
    let unreadable = "its daemon's answer cannot be read";
    let json: Value = serde_json::from_str(json).context(unreadable)?;
    let schema = json["schema"].as_u64().unwrap_or_default();
    ensure!(
        schema <= SCHEMA.into(),
        "its daemon answers in schema {schema}, and this plugin reads up to schema {SCHEMA}: use a newer plugin"
    );
    let report = Report::<Verdict>::deserialize(&json).context(unreadable)?;
    Ok(Answer {
        document: Report::deserialize(&json).context(unreadable)?,
        ..Answer::of(report)?
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What a daemon answered on a scratch node.
    const HELD: &str = include_str!("../tests/held.json");

    #[test]
    fn a_verdict_is_worded_and_passed_on() {
        let answer = read(HELD).unwrap();
        let sent: Value = serde_json::from_str(HELD).unwrap();
        assert!(answer.is_blocked);
        assert_eq!(json!(answer.document.pods), sent["pods"]);
        let step = sent["pods"][0]["findings"][0]["next_step"]
            .as_str()
            .unwrap();
        for words in [
            step,
            "sleep (pid ",
            "its volumes to be released",
            "Not checked: the API",
        ] {
            assert!(
                answer.text().contains(words),
                "{words} in {}",
                answer.text()
            );
        }
    }

    #[test]
    fn a_later_release_keeps_its_fields_and_cannot_steer_the_terminal() {
        let hostile = "\x1b[2J\x1b]52;c;eA==\x07\r\u{9b}";
        let pod = json!({
            "uid": hostile, "name": hostile, "state": hostile, "weather": "fine",
            "gate": {"name": hostile, "owner": {"kind": hostile, "name": hostile}},
            "findings": [{
                "cause": hostile, "basis": hostile, "summary": hostile, "next_step": hostile,
                "call": {"error": hostile}, "step": {"run_on": hostile, "risk": hostile},
                "holders": [{"kind": hostile, "comm": hostile, "path": hostile}],
            }],
        });
        let report = json!({"schema": 1, "pods": [pod], "gaps": [hostile], "notes": [hostile]});
        let answer = read(&report.to_string()).unwrap();
        assert_eq!(answer.document.pods, [pod]);
        for hazard in ["\x1b[2J", "\x1b]", "\x07", "\r", "\u{9b}"] {
            assert!(!answer.text().contains(hazard), "{:?}", answer.text());
        }
        let newer = read(r#"{"schema": 2}"#).err().unwrap();
        assert!(newer.to_string().contains("use a newer plugin"));
    }
}
