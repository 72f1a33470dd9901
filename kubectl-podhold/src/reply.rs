//! A daemon's verdict, from whichever release it is.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{Basis, Cause, Command, Finding, NextStep, Report, Verdict};

use crate::answer::Answer;

const OLD_DAEMON: &str = "this node's daemon is of release 0.1.0, which reads no logs and takes \
                          silence for a stall; upgrade it for a better verdict";

pub fn read(json: &str) -> Result<Answer> {
    let unreadable = "its daemon's answer cannot be read";
    let json: Value = serde_json::from_str(json).context(unreadable)?;
    let schema = json["schema"].as_u64().unwrap_or_default();
    ensure!(
        schema <= SCHEMA.into(),
        "its daemon answers in schema {schema}, and this plugin reads up to schema {SCHEMA}: use a newer plugin"
    );
    let mut report = Report::<Verdict>::deserialize(&json).context(unreadable)?;
    let findings = report.pods.iter_mut().flat_map(|pod| &mut pod.findings);
    let guesses: Vec<_> = findings
        .filter(|it| is_guess_of_release_0_1_0(it))
        .collect();
    if guesses.is_empty() {
        return Ok(Answer {
            document: Report::deserialize(&json).context(unreadable)?,
            ..Answer::of(report)?
        });
    }
    for finding in guesses {
        let read_log = if finding.next_step.contains("Restart-Service") {
            NextStep::reads(
                "see how kubelet runs, and look for the error in its log",
                Command::powershell("Get-Service kubelet"),
            )
        } else {
            NextStep::reads(
                "look for the error in kubelet's log",
                Command::new("journalctl -u kubelet -n 200 --no-pager"),
            )
        };
        *finding = finding.clone().then(read_log);
    }
    report.notes.push(OLD_DAEMON.to_owned());
    Answer::of(report)
}

/// That release advises a restart wherever it sees nothing in the way. Later ones give a `step`.
fn is_guess_of_release_0_1_0(finding: &Finding) -> bool {
    finding.step.is_none()
        && finding.basis == Basis::Inferred
        && matches!(finding.cause, Cause::KubeletStalled | Cause::NotAttempted)
        && finding.next_step.to_lowercase().contains("restart")
        // A kubelet that is not running is evidence.
        && finding.summary != "kubelet is not running"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What the daemon of release 0.1.0 answered on a scratch node.
    const HELD: &str = include_str!("../tests/0.1.0/held.json");

    #[test]
    fn a_verdict_of_release_0_1_0_is_worded_and_passed_on() {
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
    fn its_advice_to_restart_kubelet_from_silence_is_not_passed_on() {
        let mut stalled: Value = serde_json::from_str(HELD).unwrap();
        let finding = &mut stalled["pods"][0]["findings"][0];
        finding["cause"] = "kubelet_stalled".into();
        finding["holders"] = json!([]);
        finding["next_step"] = "systemctl restart kubelet".into();
        let answer = read(&stalled.to_string()).unwrap();
        for output in [answer.text(), json!(answer.document).to_string()] {
            assert!(!output.contains("systemctl restart"), "{output}");
            assert!(output.contains("journalctl") && output.contains("upgrade it"));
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
