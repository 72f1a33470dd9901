//! A pod's bundle is about that pod, also after it has gone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use jiff::Timestamp;
use podhold_tests::{Actor, Json, Outcome, podhold_binary, run};
use serde_json::{Value, json};

use super::Site;
use crate::stage::{
    Container, CsiVolume, Pod, PodCgroup, RuntimeState, make_dir, make_file, mounts, random_hex,
    random_uid,
};

/// A bundle, unpacked.
struct Ticket(PathBuf);

impl Ticket {
    #[track_caller]
    fn of(site: &Site, arguments: &[&str]) -> Self {
        let directory = site.node.outside(&random_hex(8));
        let mut bundle = site.node.podhold.command(&["bundle"]);
        run(bundle
            .arg("-f")
            .arg(directory.join("ticket.tgz"))
            .args(arguments))
        .exits(0);
        let unpack = "tar xzf ticket.tgz && cd podhold-bundle && gzip -dcf * > ../all";
        run(Command::new("sh")
            .args(["-c", unpack])
            .current_dir(&directory))
        .exits(0);
        Self(directory)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join("podhold-bundle").join(name)).unwrap()
    }

    fn verdicts(&self) -> Value {
        self.read("verdict.json").parse::<Value>().unwrap()["pods"].take()
    }

    fn replay(&self, arguments: &[&str]) -> Outcome {
        let mut why = Command::new(podhold_binary());
        why.env_clear().args(["why", "-o", "json", "--from"]);
        run(why
            .arg(self.0.join("podhold-bundle/snapshot.json.gz"))
            .args(arguments))
    }

    /// Those of the words that any of its files has.
    fn mentions<'a>(&self, words: &'a [String]) -> Vec<&'a String> {
        let all = fs::read_to_string(self.0.join("all")).unwrap();
        words.iter().filter(|word| all.contains(*word)).collect()
    }
}

/// Another tenant's pods, of which one runs and one is stuck.
struct Tenant {
    /// All that could give it away.
    words: Vec<String>,
    running: Pod,
    _holder: Actor,
    _container: Container,
    _cgroup: PodCgroup,
}

impl Tenant {
    fn new(site: &mut Site) -> Self {
        let pod = |name| Pod::new(&site.node, &random_uid(), "payroll", name).having_run();
        let (running, stuck) = (pod("salaries-0"), pod("bonuses-0"));
        let cgroup = PodCgroup::new(&running);
        let mut container = cgroup.start_container();
        container.process.set_name("taxcalc");
        RuntimeState::new(&mut site.node).container(&running, &container);
        running.local_volume("wages", &site.node.outside("pension-fund"));
        let csi = CsiVolume::mounted(&site.node, &running);
        let mut holder = Actor::named("auditor");
        holder.open(make_file(
            stuck.memory_volume("ledger").join("layoffs.xlsx"),
            "",
        ));
        let names = "payroll salaries bonuses taxcalc wages pension-fund auditor ledger layoffs";
        let mut words = Vec::from_iter(names.split(' ').map(str::to_owned));
        words.extend([running.uid.clone(), stuck.uid, container.id.clone()]);
        words.extend([csi.mount, csi.global].map(|path| {
            let directory = path.parent().unwrap().file_name().unwrap();
            directory.display().to_string()
        }));
        Self {
            words,
            running,
            _holder: holder,
            _container: container,
            _cgroup: cgroup,
        }
    }
}

fn held_by(holder: &Actor) -> Value {
    json!([{"cause": "held", "culprit": {"pid": holder.pid()}}])
}

#[test]
fn it_names_the_pod_and_its_culprit_and_no_other_tenant() {
    let mut site = Site::new();
    let tenant = Tenant::new(&mut site);
    let pod = site.node.pod("web-0");
    let shipper = Pod::new(&site.node, &random_uid(), "logging", "shipper-x7k2p").having_run();
    let cgroup = PodCgroup::new(&shipper);
    let mut culprit = cgroup.start_container();
    culprit
        .process
        .open(pod.memory_volume("cache").join("data"));
    let live = site.node.podhold.why(&pod)["findings"].take();

    let ticket = Ticket::of(&site, &["shop/web-0"]);
    assert_eq!(ticket.mentions(&tenant.words), Vec::<&String>::new());
    live.assert_matches(held_by(&culprit.process));
    live[0]["culprit"]["pod"].assert_matches(json!({"name": "shipper-x7k2p"}));
    assert_eq!(ticket.verdicts().only(json!({}))["findings"], live);
    let replayed = ticket.replay(&[]).exits(1).json();
    assert_eq!(replayed["pods"].only(json!({}))["findings"], live);
    ticket
        .replay(&[&shipper.uid])
        .exits(2)
        .complains("no verdict on any other");

    let of_node = Ticket::of(&site, &[]);
    assert_eq!(
        of_node.mentions(&tenant.words),
        Vec::from_iter(&tenant.words)
    );
}

#[test]
fn it_has_the_pods_log_lines_without_secrets_or_other_tenants() {
    let mut site = Site::new();
    let tenant = Tenant::new(&mut site);
    let pod = site.node.pod("web-0");
    pod.memory_volume("cache");
    let (uid, id, other) = (&pod.uid, random_hex(64), &tenant.running.uid);
    let time = Timestamp::now().strftime("%m%d %H:%M:%S%.6f");
    let klog = |message: &str| format!("I{time}     812 kubelet.go:2412] {message}\n");
    let own = (0..45).map(|step| klog(&format!(r#""Step {step}" podUID="{uid}""#)));
    let own = String::from_iter(own)
        + &klog(&format!(
            r#""Killing" podUID="{uid}" containerID="containerd://{id}""#
        ));
    let mixed = [
        format!(r#""Not ours" pod="payroll/salaries-0" podUID="{other}""#),
        r#""SyncLoop DELETE" pods=["shop/web-0","payroll/salaries-0"]"#.to_owned(),
        format!(r#""Failed" podUID="{uid}" err="taxcalc has wages open, password=hunter2""#),
    ];
    let log = own.clone() + &String::from_iter(mixed.iter().map(|it| klog(it)));
    let stop = format!("level=info msg=\"StopContainer for \\\"{id}\\\"\"\n");
    let logs = make_dir("/run/logs");
    let podhold = &mut site.node.podhold;
    podhold.set("--kubelet-log", make_file(logs.join("kubelet"), log));
    podhold.set("--runtime-log", make_file(logs.join("runtime"), &stop));

    let ticket = Ticket::of(&site, &["shop/web-0"]);
    let lines = ticket.read("log-lines.txt");
    for wanted in [&own, &stop, "SyncLoop DELETE", "open, password=***"] {
        assert!(lines.contains(wanted), "{wanted}\nis not in\n{lines}");
    }
    let unwanted = [
        tenant.words.clone(),
        vec!["hunter2".into(), "Not ours".into()],
    ]
    .concat();
    assert_eq!(ticket.mentions(&unwanted), Vec::<&String>::new());
}

#[test]
fn a_pod_that_has_gone_is_replayed_from_the_time_that_it_was_stuck() {
    let mut site = Site::new();
    let tenant = Tenant::new(&mut site);
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let stuck = site.stick("web-0", &mut stream);
    let (uid, held) = (stuck.pod.uid.clone(), held_by(&stuck.holder));
    let kept = site.state.join(format!("snapshots/{uid}.json.gz"));
    let mode = podhold_tests::eventually("the snapshot", || fs::metadata(&kept).ok());
    assert_eq!(mode.permissions().mode() & 0o777, 0o600);
    site.free(stuck, &mut stream);
    daemon.stop();
    // Its successor runs under the same name.
    let cgroup = PodCgroup::new(&site.node.pod("web-0"));
    let _container = cgroup.start_container();

    let check = |ticket: Ticket| {
        assert_eq!(ticket.mentions(&tenant.words), Vec::<&String>::new());
        let then = json!([{"uid": uid, "state": "stuck", "findings": held}]);
        ticket.replay(&["shop/web-0"]).exits(1).json()["pods"].assert_matches(then.clone());
        ticket.verdicts().assert_matches(then);
        assert!(!ticket.read("verdict.txt").contains("kill "));
        assert!(ticket.read("history.txt").contains("log-shipper"));
    };
    let state = site.state.to_str().unwrap();
    check(Ticket::of(&site, &["shop/web-0", "--state-dir", state]));
    let _daemon = site.start(&[]);
    check(Ticket::of(&site, &["shop/web-0"]));
}

#[test]
fn a_name_in_two_namespaces_is_refused_and_a_pod_that_was_never_stuck_has_no_snapshot() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let gone = site.churn(1);
    stream.wait_for(json!({"type": "teardown", "pod_uid": gone.uid}));
    let namesake = Pod::new(&site.node, &random_uid(), "payroll", &gone.name).having_run();
    let volume = namesake.memory_volume("ledger");
    let mut holder = Actor::named("auditor");
    holder.chdir(&volume);
    mounts::assert_busy(&volume);

    let file = site.node.scratch.join("ticket.tgz");
    let bundle = ["bundle", "passing", "-f", file.to_str().unwrap()];
    site.node
        .podhold
        .text(&bundle)
        .exits(2)
        .complains("ambiguous");
    let ticket = Ticket::of(&site, &["shop/passing"]);
    let words = ["payroll", "auditor", &namesake.uid].map(str::to_owned);
    assert_eq!(ticket.mentions(&words), Vec::<&String>::new());
    ticket
        .verdicts()
        .only(json!({"uid": gone.uid, "state": "done"}));
    assert!(!ticket.0.join("podhold-bundle/snapshot.json.gz").exists());
}
