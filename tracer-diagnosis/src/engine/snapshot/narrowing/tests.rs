//! What must hold of every narrowed snapshot. Each scenario of the diagnosis is put through it.

use std::fs::{self, File};

use flate2::read::GzDecoder;
use tracer_core::model::Name;
use tracer_core::wording::Verdicts;

use super::*;

impl Snapshot {
    /// For each pod: the verdict is the same but for placeholders, and no other pod is named.
    #[track_caller]
    pub(crate) fn assert_narrows(&self) {
        let node = self.replay(|_| Ok::<_, SnapshotError>((Default::default(), ())));
        let node = node.unwrap().0;
        let pods = Vec::from_iter(node.all_facts().map(|pod| pod.node.registry.pod(pod.uid)));
        for pod in &pods {
            let engine = self.replay_for(&pod.uid).unwrap();
            let mut filter = TenantFilter::new(engine.node.os, [pod]);
            let narrowed = filter.narrow(self, &engine, &pod.uid).unwrap();
            let text = |report| {
                let text = Verdicts(report, engine.now()).to_string();
                anstream::adapter::strip_str(&text).to_string()
            };
            let whole = engine.verdicts();
            let (before, after) = (text(&whole), text(&narrowed.verdict));
            let Some(snapshot) = narrowed.snapshot else {
                panic!("narrowing changes this verdict:\n{before}");
            };
            if pods.len() == 1 {
                assert_eq!(after, before);
            }
            assert_eq!(filter.list.outline(&after), filter.list.outline(&before));

            let json = str::from_utf8(snapshot.json()).unwrap();
            let is_tied = |it: &&PodRef| it.uid == pod.uid || filter.culprits.contains(&it.uid);
            for other in pods.iter().filter(|it| !is_tied(it)) {
                assert!(!json.contains(other.uid.as_str()), "{other} is named");
                let name = other
                    .name
                    .as_ref()
                    .filter(|it| !before.contains(it.as_str()));
                let name = name.filter(|it| filter.list.outline(it.as_str()) == "?");
                assert!(name.is_none_or(|it| !json.contains(&format!("_{it}_"))));
            }
        }
    }
}

#[test]
fn each_stored_snapshot_gives_the_same_verdicts_when_narrowed() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots");
    for file in fs::read_dir(directory).unwrap() {
        let json = GzDecoder::new(File::open(file.unwrap().path()).unwrap());
        Snapshot::read(json).unwrap().assert_narrows();
    }
}

#[test]
fn a_log_line_keeps_its_message_and_loses_other_pods() {
    const OWN: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";
    const GONE: &str = "7c1d2a90-0000-4000-8000-1854f8722aaa";
    let pod = PodRef {
        uid: PodUid::parse(OWN).unwrap(),
        namespace: Some(Name::new("shop")),
        name: Some(Name::new("web-0")),
        name_guessed: false,
    };
    let mut filter = TenantFilter::new(Os::Linux, [&pod]);
    filter.list.note_foreign("ledger");
    let own = format!(
        r#"E0102 19:29:01.512345 153 pod_workers.go:1324] "Error syncing pod" err="unlinkat /k/pods/{OWN}/volumes/a.txt: busy" pod="shop/web-0""#
    );
    assert_eq!(filter.log_line(&own), own);
    for other in [
        r#"pods=["shop/web-0","payroll/salaries"]"#.to_owned(),
        r#"{"pods":[{"name":"salaries","namespace":"payroll"}]}"#.to_owned(),
        format!("pods=[web-0_shop({OWN}) salaries_payroll({GONE})]"),
        format!("still mounted at /k/pods/{GONE}/volumes/kubernetes.io~csi/salaries/mount"),
        r"in use by ledger, ledger-7, a%2Fledger and\nledger".to_owned(),
    ] {
        let line = filter.log_line(&other);
        let mut names = ["payroll", "salaries", "ledger", GONE].into_iter();
        assert!(!names.any(|name| line.contains(name)), "{line}");
    }
}
