//! Renders a page in Chromium, and says what came of it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use podhold_tests::run;
use serde_json::Value;

use crate::stage::Desk;

/// podhold's pages may run no script, so this one measures them from outside.
const FRAME: &str = include_str!("frame.html");
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update \
                     --allow-file-access-from-files --dump-dom";

pub struct Browser(PathBuf);

impl Browser {
    pub fn find() -> Option<Self> {
        let directories: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
        let names = ["chromium", "google-chrome", "chromium-browser"].into_iter();
        let mut programs = names.flat_map(|name| directories.iter().map(move |it| it.join(name)));
        programs.find(|program| program.is_file()).map(Self)
    }

    /// What `frame.html` finds in the desk's `page.html`, at the widths `wide` and `narrow`.
    pub fn render(&self, desk: &Desk) -> Value {
        desk.write("frame.html", FRAME);
        let mut command = Command::new(&self.0);
        command.args(FLAGS.split(' ')).env("HOME", desk.path(""));
        if rustix::process::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        command.arg(format!(
            "--user-data-dir={}",
            desk.path("profile").display()
        ));
        let outcome = run(command.arg(desk.path("frame.html"))).exits(0);
        let body = outcome.stdout.split_once("<body>").map(|(_, rest)| rest);
        let json = body.and_then(|body| body.split_once("</body>"));
        let json = json.and_then(|(json, _)| serde_json::from_str(json).ok());
        json.unwrap_or_else(|| panic!("the frame measured nothing\n{outcome}"))
    }
}
