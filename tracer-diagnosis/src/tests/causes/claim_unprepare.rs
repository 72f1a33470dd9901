use crate::tests::*;

fn with_claim(waited: u64) -> Scenario {
    let claim = PreparedClaim {
        namespace: Name::new("shop"),
        name: Name::new("gpu"),
        drivers: vec![Name::new(DRIVER)],
        pods: vec![uid()],
    };
    Scenario::at(Gate::Claims, waited)
        .driver()
        .with(|it| it.survey.prepared_claims.push(claim))
}

#[test]
fn the_driver_is_gone() {
    let why = with_claim(20).without_driver().why();
    assert_snapshot!(
        why.is_stuck(Cause::ClaimUnprepare)
            .blames(CulpritKind::DraDriver, DRIVER)
    );
}

#[test]
fn the_driver_answers_with_an_error() {
    let node = with_claim(20).logs(
        Operation::UnprepareClaims,
        FailureKind::Other,
        "the GPU fell off the bus",
    );
    node.why()
        .is_stuck(Cause::ClaimUnprepare)
        .advises(Risk::Reads, "kubectl -n kube-system logs disk-node-x7k2p");
}

#[test]
fn a_claim_that_is_being_unprepared_is_no_fault() {
    with_claim(2).why().is_waiting(Cause::Unknown);
}
