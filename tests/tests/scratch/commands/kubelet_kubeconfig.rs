//! kubelet's own kubeconfig, when podhold is given none.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json, actor_binary};
use serde_json::{Value, json};

use crate::stage::{Api, Kubelet, Node, PodObject, make_file};

const NOBODY: u32 = 65534;

/// A pod that only the API server shows to be stuck, and a kubelet that names a kubeconfig.
struct Case {
    api: Api,
    kubelet: Kubelet,
    /// The kubeconfig's directory.
    etc: PathBuf,
    kubeconfig: PathBuf,
    node: Node,
}

impl Case {
    fn new(user: Value) -> Self {
        let mut node = Node::new();
        let pod = node.pod("web-0");
        fs::remove_dir_all(&pod.dir).unwrap();
        let object = PodObject::completed(&pod).kept_by_finalizer("example.com/backup");
        let api = Api::start(&mut node, [object]);
        node.podhold.unset("--kubeconfig");
        let etc = node.outside("etc");
        let kubeconfig = make_file(etc.join("kubelet.conf"), api.kubeconfig(user));
        let command_line = [
            "/usr/bin/kubelet",
            &format!("--root-dir={}", node.root.display()),
            &format!("--kubeconfig={}", kubeconfig.display()),
        ];
        Self {
            kubelet: Kubelet::start_as(&node, &command_line),
            api,
            etc,
            kubeconfig,
            node,
        }
    }

    /// Its kubeconfig runs `./plugin`, which has this script and then gives `$TOKEN`.
    fn with_plugin(script: &str) -> Self {
        let case = Self::new(json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "./plugin",
            "env": [{"name": "TOKEN", "value": "of-the-plugin"}],
        }}));
        write_plugin(&case.etc, script);
        case
    }

    #[track_caller]
    fn assert_used_with(&self, token: &str) {
        let report = self.node.podhold.json(&["why"]).exits(1).json();
        report.assert_matches(json!({"pods": [{"findings": [{"cause": "finalizer"}]}]}));
        let [note] = report["notes"].items() else {
            panic!("expected one note in {report:#}");
        };
        assert!(
            note.text().contains(self.kubeconfig.to_str().unwrap()),
            "{note}"
        );
        for request in self.api.requests("") {
            assert_eq!(request.token.as_deref(), Some(token), "{request:?}");
        }
    }

    /// Returns the text of the verdict.
    #[track_caller]
    fn assert_not_used(&self, reason: &str) -> String {
        let outcome = self.node.podhold.text(&["why"]).exits(0).says(reason);
        assert_eq!(self.api.requests("").len(), 0);
        outcome.stdout
    }
}

fn write_plugin(directory: &Path, script: &str) {
    let answer = r#"printf '{"status": {"token": "%s"}}' "$TOKEN""#;
    let plugin = make_file(
        directory.join("plugin"),
        format!("#!/bin/sh\n{script}\n{answer}\n"),
    );
    fs::set_permissions(plugin, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn each_command_uses_it_and_says_so() {
    let case = Case::new(json!({"token": "of-kubelet"}));
    case.assert_used_with("of-kubelet");
    let (podhold, path) = (&case.node.podhold, case.kubeconfig.to_str().unwrap());
    podhold.text(&["why"]).exits(1).says(path);
    podhold.text(&["holders"]).exits(0).says(path);
    podhold.text(&["doctor"]).says("lists 1 pod").says(path);
}

#[test]
fn a_flag_turns_it_off_and_another_kubeconfig_wins() {
    let mut case = Case::new(json!({"token": "of-kubelet"}));
    let outcome = case.node.podhold.text(&["why", "--no-kubelet-kubeconfig"]);
    outcome.exits(0).says("pass --kubeconfig");
    assert_eq!(case.api.requests("").len(), 0);

    let own = case.api.kubeconfig(json!({"token": "own"}));
    case.node
        .podhold
        .set("--kubeconfig", make_file(case.etc.join("own"), own));
    let outcome = case.node.podhold.text(&["why"]).exits(1);
    assert!(!outcome.stdout.contains("kubelet.conf"), "{outcome}");
    assert_eq!(case.api.requests("")[0].token.as_deref(), Some("own"));
}

#[test]
fn its_files_are_those_of_kubelets_mount_namespace() {
    let mut case = Case::new(json!({"tokenFile": "pki/current"}));
    let (pki, private) = (case.etc.join("pki"), case.node.outside("private"));
    make_file(pki.join("token"), "of-the-host");
    make_file(private.join("token"), "of-kubelet\n");
    for directory in [&pki, &private] {
        symlink(pki.join("token"), directory.join("current")).unwrap();
    }
    case.kubelet
        .process
        .copy_mount_namespace(Propagation::Private);
    case.kubelet.process.bind(&private, &pki);
    case.assert_used_with("of-kubelet");
}

#[test]
fn a_slow_plugin_is_awaited_and_runs_once() {
    let case = Case::with_plugin(r#"sleep 2; echo run >> "${0%/*}/runs""#);
    case.assert_used_with("of-the-plugin");
    assert_eq!(fs::read_to_string(case.etc.join("runs")).unwrap(), "run\n");
}

#[test]
fn the_plugin_runs_in_kubelets_mount_namespace() {
    let mut case = Case::with_plugin("exit 1");
    let private = case.node.outside("private");
    fs::copy(&case.kubeconfig, private.join("kubelet.conf")).unwrap();
    make_file(private.join("identity"), "of-the-namespace");
    write_plugin(
        &private,
        &format!("TOKEN=$(cat {}/identity)", case.etc.display()),
    );
    case.kubelet
        .process
        .copy_mount_namespace(Propagation::Private);
    case.kubelet.process.bind(&private, &case.etc);
    case.assert_used_with("of-the-namespace");
}

#[test]
fn a_plugin_that_fails_or_hangs_is_a_gap() {
    let case = Case::with_plugin("echo no instance role >&2; exit 3");
    case.assert_not_used("no instance role");
    write_plugin(&case.etc, "exec sleep 600");
    case.assert_not_used("no answer in 10.0s");
}

#[test]
fn a_damaged_one_is_a_gap_that_does_not_quote_it() {
    let case = Case::new(json!({}));
    make_file(&case.kubeconfig, "users: [{user: {token: hunter2}}, }");
    let verdict = case.assert_not_used("not a valid kubeconfig");
    assert!(!verdict.contains("hunter2"), "{verdict}");
}

#[test]
fn no_file_is_used_that_another_user_can_change() {
    let case = Case::with_plugin(r#"touch "${0%/*}/ran""#);
    for path in [&case.kubeconfig, &case.etc.join("plugin"), &case.etc] {
        chown(path, Some(NOBODY), None).unwrap();
        case.assert_not_used("is not trusted");
        chown(path, Some(0), None).unwrap();
    }
    assert!(!case.etc.join("ran").exists());
    case.assert_used_with("of-the-plugin");
}

#[test]
fn a_process_of_another_user_is_not_kubelet_whatever_its_name() {
    let mut case = Case::new(json!({"token": "of-kubelet"}));
    case.kubelet.process.signal(rustix::process::Signal::KILL);
    case.kubelet.process.wait_for_exit();
    let program = case.etc.join("kubelet");
    fs::copy(actor_binary(), &program).unwrap();
    let mut command = Command::new(program);
    command.arg(format!("--root-dir={}", case.node.root.display()));
    command.arg(format!("--kubeconfig={}", case.kubeconfig.display()));
    let _namesake = Actor::start_with(command.uid(NOBODY).gid(NOBODY));
    case.assert_not_used("pass --kubeconfig");
}
