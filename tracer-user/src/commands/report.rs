//! `report`: the figures of one run.

use std::fmt;

use super::pages::Pages;
use crate::cli::ReportArgs;
use crate::exit::Exit;
use crate::output::Output;
use tracer_report::report::{Report, html, text};

pub fn run(args: &ReportArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let pages = Pages::check(args.html.as_deref(), None, out.format())?;
    let report = Report::load(&args.files, args.slowest.into(), args.by)?;
    if let Some(page) = &pages.html {
        page.write(&html::report(&report), out)?;
    }
    if !pages.takes_standard_output() {
        out.result(&report, fmt::from_fn(|f| text::report(f, &report)))?;
    }
    Ok(Exit::Clear)
}
