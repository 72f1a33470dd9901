use crate::tests::*;

fn deleted() -> Scenario {
    let node = Scenario::windows_at(Gate::Volumes, 20).process(Pid(812), "tail.exe");
    node.has_handle(Pid(812), Sharing::AllowsDelete)
        .with(|it| it.inspection.windows.files[0].is_delete_pending = true)
}

#[test]
fn a_deleted_file_is_still_open() {
    assert_snapshot!(
        deleted()
            .why()
            .is_stuck(Cause::DeletePending)
            .blames(CulpritKind::Process, "tail.exe")
    );
}

#[test]
fn it_goes_with_its_last_handle() {
    deleted()
        .with(|it| it.inspection.windows.files[0].closed = Some(ago(1)))
        .why()
        .is_waiting(Cause::Unknown);
}
