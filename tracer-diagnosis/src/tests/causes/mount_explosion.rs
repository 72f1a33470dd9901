use crate::tests::*;

fn repeated(times: usize) -> Scenario {
    let again = |node: Scenario, _| node.mount(&empty_dir().join("host"), "ext4", "/dev/vda1");
    (0..times).fold(Scenario::at(Gate::Volumes, 20), again)
}

#[test]
fn the_same_directory_is_mounted_again_and_again() {
    let why = repeated(15).why();
    assert_snapshot!(why.finds(&[
        (Cause::MountExplosion, Effect::Blocks),
        (Cause::NestedMount, Effect::Blocks)
    ]));
}

#[test]
fn two_are_a_mistake_and_no_explosion() {
    repeated(2).why().is_stuck(Cause::NestedMount);
}
