use crate::tests::*;

fn refused(error: Errno) -> Answer {
    let node = Scenario::windows_at(Gate::Volumes, 20);
    let file = node.volume_file();
    node.fails(Op::Unlink, &file, error, 3).why()
}

#[test]
fn a_file_is_in_use_with_no_holder_in_sight() {
    assert_snapshot!(refused(Errno::SHARING_VIOLATION).is_stuck(Cause::BusyUnexplained));
}

#[test]
fn a_file_is_protected() {
    refused(Errno::CANNOT_DELETE)
        .is_stuck(Cause::Undeletable)
        .advises(Risk::Reads, "Get-Item");
}

#[test]
fn go_tries_a_directory_before_it_empties_it() {
    refused(Errno::DIRECTORY_NOT_EMPTY).is_waiting(Cause::Unknown);
}
