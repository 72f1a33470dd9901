//! What may reach a terminal.

use podhold_tests::Outcome;

/// Tests put `"\nFORGED"` in their hostile names, to tell a raw newline from podhold's own.
#[track_caller]
pub fn assert_safe_for_a_terminal(outcome: &Outcome) {
    const RIGHT_TO_LEFT_OVERRIDE: char = '\u{202e}';
    let unsafe_character = |character: char| {
        character != '\n' && (character.is_control() || character == RIGHT_TO_LEFT_OVERRIDE)
    };
    for output in [&outcome.stdout, &outcome.stderr] {
        let forged = output
            .lines()
            .any(|line| line.trim_start().starts_with("FORGED"));
        assert!(!forged && !output.contains(unsafe_character), "{output:?}");
    }
}
