//! A DRA claim cannot be unprepared. kubelet does that before it touches a volume ([source]).
//!
//! [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/kubelet.go#L1912

use crate::diagnosis::case::Case;
use crate::model::{Cause, CulpritKind, Debounce, Effect, Finding, Gate, Name, ResourceRef};
use crate::node::observation::{FailureKind, LoggedError, Operation};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let error = case
        .errors_of(Operation::UnprepareClaims)
        .max_by_key(|error| error.last);
    let prepared = case
        .prepared_claims()
        .flat_map(|claim| claim.drivers.iter().map(move |driver| (claim, driver)));
    let is_missing = |driver: &Name| case.node.inspection.missing_drivers.contains_key(driver);
    let is_named = |driver: &Name| {
        error.is_some_and(|error| {
            error
                .subject
                .driver
                .as_ref()
                .is_none_or(|named| named == driver)
        })
    };
    let findings: Vec<Finding> = prepared
        .filter(|(_, driver)| is_missing(driver) || is_named(driver))
        .filter_map(|(claim, driver)| {
            finding(
                case,
                Some(claim_name(&claim.namespace, &claim.name)),
                driver,
                error,
            )
        })
        .collect();
    if !findings.is_empty() {
        return findings;
    }
    // kubelet's checkpoint could not be read, so only the log names the driver.
    let by_log = error.and_then(|error| {
        let name = error
            .subject
            .claim
            .as_ref()
            .or(case.api.and_then(|pod| pod.resource_claims.first()));
        let claim = case
            .name()
            .namespace
            .zip(name)
            .map(|(namespace, name)| claim_name(&namespace, name));
        finding(case, claim, error.subject.driver.as_ref()?, Some(error))
    });
    Vec::from_iter(by_log)
}

fn claim_name(namespace: &Name, name: &Name) -> Name {
    if name.as_str().contains('/') {
        return name.clone();
    }
    Name::new(format!("{}/{}", namespace.as_str(), name.as_str()))
}

fn finding(
    case: &Case,
    claim: Option<Name>,
    driver: &Name,
    error: Option<&LoggedError>,
) -> Option<Finding> {
    let culprit = case.driver_culprit(CulpritKind::DraDriver, driver);
    let label = claim
        .as_ref()
        .map_or("a resource claim".to_owned(), |claim| {
            format!("the resource claim {claim}")
        });
    let missing = case.node.inspection.missing_drivers.get(driver);
    let (reason, effect, next) = match (missing, error) {
        (Some(_), _) => (
            "is not running on this node",
            Effect::Blocks,
            super::csi_unavailable::bring_back(),
        ),
        (None, Some(error)) if case.has_driver_restarted(driver, error) => return None,
        (None, Some(error)) => {
            let reason = match error.kind {
                FailureKind::Timeout => "does not answer",
                FailureKind::DriverNotRegistered | FailureKind::Unreachable => {
                    "cannot be reached by kubelet"
                }
                _ => "fails NodeUnprepareResources",
            };
            (
                reason,
                case.effect_of_error(error),
                case.read_log_of(&culprit),
            )
        }
        (None, None) => return None,
    };
    let summary = format!("{label} cannot be unprepared: its driver {driver} {reason}");
    let finding = Finding::new(Cause::ClaimUnprepare, Gate::Claims, summary, next)
        .about(format!("{label} {driver}"))
        .effect(effect)
        .debounce(Debounce::Transient)
        .blames(culprit)
        .quotes(error.map(LoggedError::quote))
        .evidence(missing.cloned())
        .evidence(["kubelet releases the pod's volumes only after its claims".to_owned()]);
    let resource = ResourceRef {
        claim,
        driver: Some(driver.clone()),
        ..ResourceRef::default()
    };
    Some(Finding {
        resource: Some(resource),
        ..finding
    })
}

#[cfg(test)]
mod tests {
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
}
