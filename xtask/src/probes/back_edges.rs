//! Finds the loops that verifiers before Linux 6.7 refuse with "back-edge from insn".
//!
//! They take a loop only if a jump closes it, in the order of their own search. The compiler may as
//! well lay out a loop's end just before its start. No guest loads the direct object on such a kernel.
//! This follows `check_cfg` in <https://github.com/torvalds/linux/blob/v6.2/kernel/bpf/verifier.c>.

use anyhow::{Context, Result, bail};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

const CLASS_MASK: u8 = 0x07;
const CLASS_JUMP: u8 = 0x05;
const CLASS_JUMP32: u8 = 0x06;
const GOTO: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

#[derive(Clone, Copy)]
enum Instruction {
    Plain,
    Goto(i16),
    If(i16),
    Exit,
}

impl Instruction {
    fn decode(&[code, _, low, high, ..]: &[u8; 8]) -> Self {
        let offset = i16::from_le_bytes([low, high]);
        match code {
            GOTO => Self::Goto(offset),
            CALL => Self::Plain,
            EXIT => Self::Exit,
            _ if matches!(code & CLASS_MASK, CLASS_JUMP | CLASS_JUMP32) => Self::If(offset),
            _ => Self::Plain,
        }
    }

    /// In the order in which the verifier follows them.
    fn successors(self, at: usize) -> Vec<usize> {
        let next = at + 1;
        match self {
            Self::Plain => vec![next],
            Self::Goto(offset) => vec![next.wrapping_add_signed(offset.into())],
            Self::If(offset) => vec![next, next.wrapping_add_signed(offset.into())],
            Self::Exit => vec![],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    NotYet,
    UnderWay,
    Done,
}

pub fn check(elf: &[u8]) -> Result<()> {
    let file = object::File::parse(elf)?;
    for function in file.symbols().filter(|it| it.kind() == SymbolKind::Text) {
        let name = function.name()?;
        let section = file.section_by_index(function.section_index().context(name.to_owned())?)?;
        let code = section.data_range(function.address(), function.size())?;
        let (code, _) = code.context(name.to_owned())?.as_chunks();
        let code: Vec<_> = code.iter().map(Instruction::decode).collect();
        if let Some(at) = first_refused(&code) {
            bail!(
                "in {name}, instruction {at} closes a loop without a jump, which Linux before 6.7 \
                 refuses: change the loop until the compiler lays it out another way"
            );
        }
    }
    Ok(())
}

fn first_refused(code: &[Instruction]) -> Option<usize> {
    search(code, 0, &mut vec![Visit::NotYet; code.len()])
}

fn search(code: &[Instruction], at: usize, visits: &mut [Visit]) -> Option<usize> {
    let instruction = *code.get(at)?;
    visits[at] = Visit::UnderWay;
    let refused = instruction.successors(at).into_iter().find_map(|next| {
        match (visits.get(next)?, instruction) {
            (Visit::NotYet, _) => search(code, next, visits),
            (Visit::UnderWay, Instruction::Plain) => Some(at),
            _ => None,
        }
    });
    visits[at] = Visit::Done;
    refused
}

#[cfg(test)]
mod tests {
    use super::Instruction::{Exit, Goto, If, Plain};
    use super::first_refused;

    #[test]
    fn a_loop_that_a_jump_closes_passes() {
        assert_eq!(first_refused(&[Plain, Plain, If(-2), Exit]), None);
        assert_eq!(first_refused(&[If(2), Plain, Goto(-3), Exit]), None);
    }

    #[test]
    fn a_loop_whose_end_runs_on_into_its_start_is_refused() {
        let entered_in_the_middle = [Goto(1), Plain, Plain, If(-3), Exit];
        assert_eq!(first_refused(&entered_in_the_middle), Some(1));
    }

    #[test]
    fn the_way_past_a_condition_counts_as_a_jump() {
        assert_eq!(first_refused(&[Goto(1), If(1), Goto(-2), Exit]), None);
    }
}
