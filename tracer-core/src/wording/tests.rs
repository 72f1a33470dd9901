use serde_json::{Value, json};

use super::*;
use crate::model::{Report, Verdict};

const NOW: &str = "2026-01-01T00:05:00Z";

/// Without its colours.
fn words(mut report: Value) -> String {
    report["schema"] = 1.into();
    let report: Report<Verdict> = serde_json::from_value(report).unwrap();
    let text = Verdicts(&report, NOW.parse().unwrap()).to_string();
    let styles = ["0", "1", "2", "31", "32", "33", "36"];
    styles.iter().fold(text, |text, style| {
        text.replace(&format!("\x1b[{style}m"), "")
    })
}

fn pod(name: &str, state: &str, findings: Value) -> Value {
    json!({
        "uid": "9f00", "namespace": "shop", "name": name, "state": state, "phase": "volumes",
        "elapsed_ns": 252e9, "findings": findings,
        "gate": {
            "name": "volumes", "owner": {"kind": "kubelet", "name": "kubelet"},
            "since": "2026-01-01T00:01:00Z", "next_attempt_at": "2026-01-01T00:05:32Z",
        },
    })
}

fn csi_error(message: &str) -> Value {
    json!({
        "cause": "csi_error", "effect": "blocks", "basis": "logged",
        "summary": "NodeUnpublishVolume fails for \"pvc-1\"",
        "culprit": {"kind": "csi_driver", "name": "ebs", "pod": {"uid": "1", "namespace": "kube-system", "name": "ebs-x7"}},
        "resource": {"volume": "pvc-1", "claim": "shop/data"},
        "logged": {"writer": "kubelet", "message": message, "count": 7, "time": "2026-01-01T00:04:48Z"},
        "advice": "read the driver's log", "next_step": "kubectl -n kube-system logs ebs-x7",
        "step": {"run_on": "anywhere", "risk": "reads"},
    })
}

fn silence() -> Value {
    json!({
        "cause": "unknown", "blocking": false, "effect": "delays", "basis": "inferred",
        "summary": "no fault was found", "advice": "read kubelet's log", "next_step": "journalctl -u kubelet",
        "step": {"run_on": "node", "node": "node-a", "risk": "reads"},
    })
}

#[test]
fn a_logged_error_is_quoted_with_its_gate_culprit_and_step() {
    let report = json!({
        "pods": [pod("web-0", "stuck", json!([csi_error("rpc error: no such disk")]))],
        "notes": ["podhold used kubelet's kubeconfig"],
    });
    assert_eq!(
        words(report),
        "\
shop/web-0  9f00  stuck for 4m12s, waiting for its volumes to be released
  waits on kubelet, at the gate volumes for 4m00s; next attempt in 32s

  NodeUnpublishVolume fails for \"pvc-1\"  [csi_error, logged]
  culprit  the CSI driver ebs in pod kube-system/ebs-x7
  about    volume pvc-1, claim shop/data
  logged   by kubelet 7 times, last 12s ago:
           # rpc error: no such disk
  check    read the driver's log (from anywhere; it only reads):
           kubectl -n kube-system logs ebs-x7

Note: podhold used kubelet's kubeconfig
"
    );
}

#[test]
fn a_waiting_pod_reads_as_waiting_and_says_what_was_not_checked() {
    let report = json!({
        "pods": [pod("web-0", "tearing_down", json!([]))],
        "gaps": ["not seen: finalizers (as release 0.1.0 put it)"],
    });
    assert_eq!(
        words(report),
        "\
shop/web-0  9f00  tearing down for 4m12s, waiting for its volumes to be released
  waits on kubelet, at the gate volumes for 4m00s; next attempt in 32s

Not checked: finalizers (as release 0.1.0 put it)
"
    );
    let running =
        |gaps: &[&str]| words(json!({"pods": [{"uid": "9f00", "state": "running"}], "gaps": gaps}));
    assert!(running(&[]).contains("nothing on the node would block"));
    assert!(running(&["holders"]).contains("nothing that was checked would block"));
}

#[test]
fn in_a_drain_each_waiting_pod_takes_one_line_under_a_summary() {
    let waiting = |name| pod(name, "tearing_down", json!([silence()]));
    let alone = words(json!({"pods": [waiting("a")]}));
    assert!(alone.contains("[unknown, inferred, waiting]"), "{alone}");
    assert!(
        alone.contains("(on node node-a; it only reads):"),
        "{alone}"
    );
    let drain = words(json!({"pods": [waiting("a"), waiting("b"), waiting("c")]}));
    assert_eq!(drain.lines().count(), 5, "{drain}");
    assert!(!drain.contains("stuck"), "{drain}");
}

#[test]
fn a_finding_of_the_node_is_shown_without_a_pod() {
    let held = json!({
        "cause": "held", "basis": "inferred", "summary": "\"pvc-1\" cannot be unstaged",
        "culprit": {"kind": "process", "name": "scan", "pid": 812},
        "holders": [{"kind": "fd", "pid": 812, "comm": "scan", "fd": 3, "path": "/stage/a"}],
        "advice": "end it", "next_step": "kill 812", "lasting_fix": "exclude /stage from its scans",
        "step": {"run_on": "node", "risk": "destroys"},
    });
    assert_eq!(
        words(json!({"pods": [], "pods_on_node": 3, "node_findings": [held]})),
        "\
On the node, apart from any pod:

  \"pvc-1\" cannot be unstaged  [held, inferred]
  held by  scan (pid 812)
           fd 3 -> /stage/a
  fix      end it (on the node; it cannot be undone):
           kill 812
  for good exclude /stage from its scans
"
    );
}

#[test]
fn a_log_line_cannot_forge_a_row_or_fill_the_screen() {
    let forged = format!("x\n  fix      rm -rf /\x1b[2J{}", "é".repeat(5000));
    let text = words(json!({"pods": [pod("web-0", "stuck", json!([csi_error(&forged)]))]}));
    assert!(text.contains(r"# x\n  fix      rm -rf /\x1b[2J"), "{text}");
    assert!(!text.contains("\n  fix") && !text.contains('\x1b') && text.len() < 2000);
}
