//! Text for people, on a terminal and in a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};

use podhold_tests::{Running, run};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::Stuck;
use crate::stage::{Kubelet, assert_safe_for_a_terminal, mounts};

const ESCAPE: u8 = 0x1b;

#[test]
fn a_verdict_leads_with_the_answer_and_fits_one_screen() {
    let stuck = Stuck::new();
    let outcome = stuck.node.podhold.text(&["why", "web-0"]).exits(1);
    let headline = outcome.stdout.lines().next().unwrap();
    assert!(
        headline.starts_with("shop/web-0") && headline.contains("stuck"),
        "{outcome}"
    );
    assert!(outcome.stdout.lines().count() <= 24, "{outcome}");
    let holder = format!("fluent-bit (pid {})", stuck.holder.pid());
    outcome.says(&stuck.pod.uid).says("\"cache\"").says(&holder);
}

#[test]
fn watch_tells_the_story_of_a_teardown() {
    let stuck = Stuck::new();
    let mut kubelet = Kubelet::start(&stuck.node);
    let mut watch = Running::start(&mut stuck.node.podhold.command(&["watch"]));
    watch.provoke_output("EBUSY", || mounts::assert_busy(&stuck.volume));
    drop(stuck.holder);
    kubelet.tear_down(&stuck.pod);
    watch.provoke_output("pod_dir", || {});
    watch.signal(Signal::INT);
    let outcome = watch.finish().exits(0);
    println!("{outcome}");
    outcome
        .says("shop/web-0")
        .says("fluent-bit")
        .says("volumes");
}

#[test]
fn a_pipe_gets_no_colour() {
    let stuck = Stuck::new();
    let mut command = stuck.node.podhold.command(&["why", "web-0"]);
    assert_safe_for_a_terminal(&run(command.env("TERM", "xterm")).exits(1));
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let stuck = Stuck::new();
    let why = || stuck.node.podhold.command(&["why", "web-0"]);
    assert!(shown_on_a_terminal(why()).contains(&ESCAPE));
    let mut plain = why();
    plain.env("NO_COLOR", "1");
    let shown = shown_on_a_terminal(plain);
    assert!(
        !shown.is_empty() && !shown.contains(&ESCAPE),
        "{}",
        shown.escape_ascii()
    );
}

fn shown_on_a_terminal(mut command: Command) -> Vec<u8> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
    let status = command
        .env("TERM", "xterm")
        .stdout(terminal)
        .status()
        .unwrap();
    assert_eq!(status.code(), Some(1));
    // It owns the terminal, and the screen reads to an end only once that is closed.
    drop(command);
    let mut shown = Vec::new();
    let end = File::from(screen).read_to_end(&mut shown).unwrap_err();
    assert_eq!(end.raw_os_error(), Some(libc::EIO));
    shown
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let stuck = Stuck::new();
    for (arguments, allowed) in [
        (&["why", "web-0"][..], &[0, 1][..]),
        (&["holders", "-o", "json"], &[0]),
        (&["watch", "-o", "json"], &[0]),
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut command = stuck.node.podhold.command(arguments);
        let outcome = Running::start_writing_to(command.stdin(Stdio::null()), writer).finish();
        assert!(
            outcome.code.is_some_and(|code| allowed.contains(&code)),
            "{outcome}"
        );
        assert!(!outcome.stderr.to_lowercase().contains("pipe"), "{outcome}");
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let stuck = Stuck::new();
    let full = File::create("/dev/full").unwrap();
    let why = Running::start_writing_to(&mut stuck.node.podhold.command(&["why", "web-0"]), full);
    why.finish().exits(2).complains("No space left");
}
