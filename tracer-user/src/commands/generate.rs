//! `generate`: the man page and shell completions, from the definition that `--help` has.

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::{Cli, Generated};
use crate::exit::Exit;
use crate::output::{Format, Output};

pub fn run(kind: Generated) -> anyhow::Result<Exit> {
    let mut text = Vec::new();
    let mut complete = |shell| {
        clap_complete::generate(shell, &mut Cli::command(), "podhold", &mut text);
    };
    match kind {
        Generated::Man => write_man_page(&mut text)?,
        Generated::Bash => complete(Shell::Bash),
        Generated::Zsh => complete(Shell::Zsh),
        Generated::Fish => complete(Shell::Fish),
        Generated::Powershell => complete(Shell::PowerShell),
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
