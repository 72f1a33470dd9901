//! Plain LZ77 Xpress, with which ETW compresses a buffer.

use crate::cursor::Cursor;

const MIN_MATCH: usize = 3;

/// Replaces `output` with at most `limit` bytes. Damaged input gives what came before the damage.
pub fn inflate(input: &[u8], limit: usize, output: &mut Vec<u8>) {
    output.clear();
    // The format has no end mark: it stops where the input does.
    let _ = copy_tokens(Cursor::new(input), limit, output);
}

fn copy_tokens(mut input: Cursor, limit: usize, output: &mut Vec<u8>) -> Option<()> {
    let mut spare_nibble = None;
    loop {
        let flags = input.u32()?;
        for bit in (0..u32::BITS).rev() {
            let room = limit.checked_sub(output.len()).filter(|room| *room > 0)?;
            if flags >> bit & 1 == 0 {
                output.push(input.u8()?);
                continue;
            }
            let token = usize::from(input.u16()?);
            let from = output.len().checked_sub((token >> 3) + 1)?;
            let mut left = match_len(token & 7, &mut input, &mut spare_nibble)?.min(room);
            // A match may run into its own output, and then repeats.
            while left > 0 {
                let len = left.min(output.len() - from);
                output.extend_from_within(from..from + len);
                left -= len;
            }
        }
    }
}

/// A length takes 3 bits, then a nibble, a byte, and two or four bytes, as far as it needs.
fn match_len(bits: usize, input: &mut Cursor, spare_nibble: &mut Option<u8>) -> Option<usize> {
    if bits < 7 {
        return Some(bits + MIN_MATCH);
    }
    let nibble = match spare_nibble.take() {
        Some(nibble) => nibble,
        None => {
            let both = input.u8()?;
            *spare_nibble = Some(both >> 4);
            both & 15
        }
    };
    let len = match nibble {
        ..15 => 7 + usize::from(nibble),
        _ => match input.u8()? {
            byte @ ..=254 => 7 + 15 + usize::from(byte),
            _ => match input.u16()? {
                0 => input.u32()? as usize,
                whole => usize::from(whole),
            },
        },
    };
    Some(len.saturating_add(MIN_MATCH))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn inflated(input: &[u8], limit: usize) -> Vec<u8> {
        let mut output = vec![1];
        inflate(input, limit, &mut output);
        output
    }

    #[test]
    fn a_match_repeats_its_own_output() {
        // Three literals, then 297 bytes from three back, with a two-byte length.
        let input = [
            0xff, 0xff, 0xff, 0x1f, b'a', b'b', b'c', 0x17, 0, 0x0f, 0xff, 0x26, 0x01,
        ];
        assert_eq!(inflated(&input, 1000), b"abc".repeat(100));
        assert_eq!(inflated(&input, 7), b"abcabca");
    }

    #[test]
    fn a_match_from_before_the_start_ends_the_output() {
        assert_eq!(
            inflated(&[0, 0, 0, 0x40, b'a', 0xf8, 0xff, b'b'], 100),
            b"a"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_stay_within_the_limit(input: Vec<u8>, limit in 0..5000_usize) {
            prop_assert!(inflated(&input, limit).len() <= limit);
        }
    }
}
