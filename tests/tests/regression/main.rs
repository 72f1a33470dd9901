//! `report` and `compare`, and the pages that they write, in Chromium. Needs no root.

mod browser;
mod compare;
#[cfg(unix)]
mod fleet;
mod interface;
mod logs;
mod pages;
mod releases;
mod report;
mod snapshots;
mod stage;
