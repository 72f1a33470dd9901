//! podhold.exe against real processes and real handles, under Wine and on Windows.

#![cfg(windows)]

mod commands;
mod daemon;
mod holders;
mod layers;
mod live;
mod stage;
