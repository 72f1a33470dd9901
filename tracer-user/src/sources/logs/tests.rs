//! Following a file: how much is read, and what a rotation does.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;
use tracer_core::model::LogWriter;
use tracer_core::node::observation::LogDigest;

use super::follower::Follower;
use super::place::Place;
use super::{Shared, read};

const PATIENCE: Duration = Duration::from_secs(600);

struct Log {
    path: PathBuf,
    follower: Follower,
    _directory: TempDir,
}

impl Log {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("kubelet.log");
        File::create(&path).unwrap();
        Self {
            follower: follower_of(path.clone()),
            path,
            _directory: directory,
        }
    }

    fn append(&self, text: &str) {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(&self.path)
            .unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn rotated(&self) -> PathBuf {
        self.path.with_extension("log.1")
    }

    fn digest(&mut self) -> LogDigest {
        self.follower.read(Timestamp::now(), PATIENCE)
    }

    /// Each pod that has an error, with its count.
    fn errors(&mut self) -> String {
        summary(&self.digest())
    }
}

fn follower_of(path: PathBuf) -> Follower {
    Follower::new(Box::new(move |writer| match writer {
        LogWriter::Kubelet => Ok(Place::file(path.clone())),
        _ => Err("there is none".to_owned()),
    }))
}

fn summary(digest: &LogDigest) -> String {
    let errors = digest.errors.iter();
    let mut errors: Vec<_> = errors
        .map(|error| format!("{}:{}", error.subject.uid.as_ref().unwrap(), error.count))
        .collect();
    errors.sort();
    errors.join(" ")
}

fn kubelet_gap(digest: &LogDigest) -> Option<String> {
    digest
        .gaps
        .iter()
        .map(ToString::to_string)
        .find(|gap| gap.starts_with("kubelet's"))
}

/// In a time zone that only the file's own time gives away.
fn line(seconds_ago: i64, message: &str) -> String {
    let time =
        Offset::constant(9).to_datetime(Timestamp::now() - SignedDuration::from_secs(seconds_ago));
    format!(
        "I{} 812 kubelet.go:1] {message}\n",
        time.strftime("%m%d %H:%M:%S%.6f")
    )
}

fn unmount(seconds_ago: i64, pod: &str, outcome: &str) -> String {
    let names = format!(
        "for volume \"v\" (UniqueName: \"kubernetes.io/secret/v\") pod \"{pod}\" (UID: \"{pod}\")"
    );
    line(
        seconds_ago,
        &format!("UnmountVolume.TearDown {outcome} {names} : target is busy"),
    )
}

fn failed(seconds_ago: i64, pod: &str) -> String {
    unmount(seconds_ago, pod, "failed")
}

fn filler(seconds_ago: i64, megabytes: usize) -> String {
    line(seconds_ago, &"x".repeat(1000)).repeat(megabytes << 10)
}

#[test]
fn only_the_recent_part_is_read() {
    let mut log = Log::new();
    log.append(
        &[
            filler(9000, 1),
            filler(4000, 1),
            failed(20, "a"),
            failed(0, "a"),
        ]
        .concat(),
    );
    let digest = log.digest();
    assert_eq!(
        (summary(&digest).as_str(), kubelet_gap(&digest)),
        ("a:2", None)
    );
    let ago = |time: Option<Timestamp>| Timestamp::now().duration_since(time.unwrap()).as_mins();
    let coverage = &digest.coverage[&LogWriter::Kubelet];
    assert!(
        (66..100).contains(&ago(coverage.first)) && (0..15).contains(&ago(coverage.last)),
        "{coverage:?}"
    );
}

#[test]
fn a_log_that_is_too_dense_is_cut_and_that_is_a_gap() {
    let mut log = Log::new();
    log.append(&[failed(30, "a"), filler(10, 17), failed(0, "b")].concat());
    let digest = log.digest();
    assert_eq!(summary(&digest), "b:1");
    assert!(kubelet_gap(&digest).unwrap().contains("only its last"));
}

#[test]
fn a_success_in_a_part_that_is_skipped_leaves_no_error() {
    let mut log = Log::new();
    log.append(&failed(30, "a"));
    assert_eq!(log.errors(), "a:1");
    log.append(
        &[
            unmount(20, "a", "succeeded"),
            filler(10, 17),
            failed(0, "b"),
        ]
        .concat(),
    );
    assert_eq!(log.errors(), "b:1");
}

#[test]
fn each_line_is_read_once_and_only_when_it_is_whole() {
    let mut log = Log::new();
    let second = failed(10, "a");
    log.append(&(failed(20, "a") + &second[..70]));
    assert_eq!([log.errors(), log.errors()], ["a:1", "a:1"]);
    log.append(&second[70..]);
    assert_eq!(log.errors(), "a:2");
    log.append(&unmount(0, "a", "succeeded"));
    assert_eq!(log.errors(), "");
}

#[test]
fn a_rotation_loses_no_line() {
    let rename: fn(&Log) = |log| fs::rename(&log.path, log.rotated()).unwrap();
    let copy_and_truncate: fn(&Log) = |log| {
        fs::copy(&log.path, log.rotated()).unwrap();
        File::create(&log.path).unwrap();
    };
    for rotate in [rename, copy_and_truncate] {
        let mut log = Log::new();
        log.append(&(failed(40, "a") + &failed(40, "b")));
        assert_eq!(log.errors(), "a:1 b:1");
        log.append(&(failed(30, "a") + &unmount(30, "b", "succeeded")));
        rotate(&log);
        // The new file is longer than what was read of the old.
        log.append(&[failed(20, "a"), failed(10, "a"), failed(0, "a")].concat());
        assert_eq!(log.errors(), "a:5");
        log.follower.rest();
        assert_eq!(log.errors(), "a:5", "from a cold start");
    }
}

#[test]
fn a_truncation_without_a_copy_forgets_what_may_have_ended() {
    let mut log = Log::new();
    log.append(&failed(20, "a"));
    assert_eq!(log.errors(), "a:1");
    fs::write(&log.path, failed(0, "b")).unwrap();
    assert_eq!(log.errors(), "b:1");
}

#[test]
fn a_rotated_file_counts_only_if_it_is_plain_and_as_safe_as_the_log() {
    use std::os::unix::fs::PermissionsExt;

    let mut log = Log::new();
    fs::set_permissions(&log.path, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(log.rotated(), failed(20, "a")).unwrap();
    fs::set_permissions(log.rotated(), fs::Permissions::from_mode(0o666)).unwrap();
    log.append(&failed(0, "b"));
    assert_eq!(log.errors(), "b:1");

    fs::set_permissions(log.rotated(), fs::Permissions::from_mode(0o644)).unwrap();
    fs::rename(log.rotated(), log.path.with_extension("log.1.gz")).unwrap();
    log.follower.rest();
    let digest = log.digest();
    assert_eq!(summary(&digest), "b:1");
    assert!(kubelet_gap(&digest).unwrap().contains("only its last"));
}

#[test]
fn a_log_that_cannot_be_read_is_a_gap() {
    let mut log = Log::new();
    fs::remove_file(&log.path).unwrap();
    assert!(kubelet_gap(&log.digest()).unwrap().contains("No such file"));
    fs::create_dir(&log.path).unwrap();
    let digest = log.digest();
    assert!(kubelet_gap(&digest).unwrap().contains("not a regular file"));
    assert!(digest.coverage.is_empty());
}

#[tokio::test]
async fn a_read_that_hangs_ends_at_the_deadline_and_keeps_what_was_known() {
    let log = Log::new();
    log.append(&failed(0, "a"));
    let shared = Arc::new(Shared {
        follower: Mutex::new(follower_of(log.path.clone())),
        latest: Mutex::default(),
    });
    assert_eq!(summary(&read(Some(shared.clone()), PATIENCE).await), "a:1");

    let (release, released) = mpsc::channel::<()>();
    *shared.follower.lock().unwrap() =
        Follower::new(Box::new(move |_| Err(format!("{:?}", released.recv()))));
    // The second read finds the first still under way.
    for _ in 0..2 {
        let digest = read(Some(shared.clone()), Duration::from_millis(50)).await;
        assert_eq!(summary(&digest), "a:1");
        assert!(
            kubelet_gap(&digest).unwrap().contains("no answer"),
            "{:?}",
            digest.gaps
        );
    }
    drop(release);
}
