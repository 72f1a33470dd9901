//! `generate`: the man page and shell completions, from the definition that `--help` has.

use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Exit;
use crate::cli::Cli;
use crate::output::{Format, Output};

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Man,
    Bash,
    Zsh,
    Fish,
    Powershell,
}

pub fn run(kind: Kind) -> anyhow::Result<Exit> {
    let mut text = Vec::new();
    let mut complete = |shell| {
        clap_complete::generate(shell, &mut Cli::command(), "podhold", &mut text);
    };
    match kind {
        Kind::Man => write_man_page(&mut text)?,
        Kind::Bash => complete(Shell::Bash),
        Kind::Zsh => complete(Shell::Zsh),
        Kind::Fish => complete(Shell::Fish),
        Kind::Powershell => complete(Shell::PowerShell),
    }
    Output::stdout(Format::Text).narration(String::from_utf8_lossy(&text))?;
    Ok(Exit::Clear)
}

/// One page, with a section for each command in place of a page for each.
fn write_man_page(page: &mut Vec<u8>) -> std::io::Result<()> {
    let command = Cli::command();
    let top = Man::new(command.clone());
    top.render_title(page)?;
    top.render_name_section(page)?;
    top.render_synopsis_section(page)?;
    top.render_options_section(page)?;
    for own in command.get_subcommands().filter(|own| !own.is_hide_set()) {
        let name = format!("podhold {}", own.get_name());
        let man = Man::new(own.clone().bin_name(&name).disable_help_flag(true));
        let mut part = Vec::new();
        man.render_synopsis_section(&mut part)?;
        man.render_description_section(&mut part)?;
        man.render_options_section(&mut part)?;
        page.extend(format!(".SH \"{}\"\n", name.to_uppercase()).bytes());
        for line in part.split_inclusive(|byte| *byte == b'\n') {
            page.extend(if line.starts_with(b".SH") {
                b".PP\n"
            } else {
                line
            });
        }
    }
    top.render_extra_section(page)
}
