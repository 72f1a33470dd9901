//! An admission webhook rejects kubelet's last status or DELETE, or the removal of a finalizer.

use crate::diagnosis::case::Case;
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, Name, NextStep,
};
use crate::node::observation::{BrokenWebhook, FailureKind, Operation};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(by_log(case).or_else(|| by_configuration(case)))
}

fn broken<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a BrokenWebhook> {
    case.node
        .cluster
        .broken_webhooks
        .iter()
        .filter(|webhook| webhook.pods.contains(case.uid))
}

fn by_log(case: &Case) -> Option<Finding> {
    let errors = case
        .errors
        .iter()
        .filter(|error| error.kind == FailureKind::Webhook && case.is_recent(error));
    let error = errors
        .filter(|_| case.gate == Some(Gate::ApiServer))
        .max_by_key(|error| error.last)?;
    let name = error.subject.webhook.as_ref()?;
    let request = if error.operation == Operation::DeletePod {
        "kubelet's DELETE of the pod"
    } else {
        "kubelet's last status of the pod"
    };
    let known = broken(case).find(|webhook| webhook.name == *name);
    let effect = if known.is_some() {
        Effect::Blocks
    } else {
        case.effect_of_error(error)
    };
    Some(
        finding(Gate::ApiServer, name, request, known)
            .effect(effect)
            .quotes(Some(error.quote())),
    )
}

/// A controller's requests are in no log on the node, but a webhook that is down fails them all.
fn by_configuration(case: &Case) -> Option<Finding> {
    let gate = case.gate?;
    let (webhook, request) = broken(case).find_map(|webhook| match gate {
        Gate::ApiServer if webhook.on_status && !case.has_outcome() => {
            Some((webhook, "kubelet's last status of the pod"))
        }
        Gate::ApiServer if webhook.on_delete => Some((webhook, "kubelet's DELETE of the pod")),
        Gate::Finalizers if webhook.on_update => {
            Some((webhook, "the removal of the pod's finalizer"))
        }
        _ => None,
    })?;
    Some(finding(gate, &webhook.name, request, Some(webhook)).debounce(Debounce::Transient))
}

fn finding(gate: Gate, name: &Name, request: &str, known: Option<&BrokenWebhook>) -> Finding {
    let summary =
        format!("the node has finished, but the admission webhook {name} rejects {request}");
    let next = match known {
        Some(webhook) => {
            let get = if webhook.is_mutating {
                "kubectl get -o yaml mutatingwebhookconfiguration"
            } else {
                "kubectl get -o yaml validatingwebhookconfiguration"
            };
            NextStep::reads(
                "bring its service back, or have its owner relax or remove this configuration",
                Command::new(get).arg(&webhook.configuration),
            )
        }
        None => NextStep::reads(
            "repair the webhook, or have its owner exempt this request; its configuration is \
             among these",
            Command::new(
                "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations -o \
                 'custom-columns=KIND:.kind,NAME:.metadata.name,WEBHOOKS:.webhooks[*].name'",
            ),
        ),
    };
    let outage = known.map(|webhook| {
        format!(
            "it fails closed, and its service {} has no ready endpoint",
            webhook.service
        )
    });
    Finding::new(Cause::WebhookRejects, gate, summary, next)
        .blames(Culprit::named(CulpritKind::Webhook, name))
        .evidence(["no process, volume or cgroup of the pod is left".to_owned()])
        .evidence(outage)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    const NAME: &str = "check.policy.example.com";

    fn with_webhook(gate: Gate, on_delete: bool) -> Scenario {
        let webhook = BrokenWebhook {
            name: Name::new(NAME),
            configuration: Name::new("policy"),
            is_mutating: false,
            service: Name::new("policy/webhook"),
            on_update: !on_delete,
            on_status: false,
            on_delete,
            pods: vec![uid()],
        };
        Scenario::at(gate, 20).with(|it| it.cluster.broken_webhooks.push(webhook))
    }

    #[test]
    fn kubelets_log_names_the_webhook() {
        let node = Scenario::at(Gate::ApiServer, 20).logs(
            Operation::DeletePod,
            FailureKind::Webhook,
            "denied the request",
        );
        let why = node
            .change_error(|it| it.subject.webhook = Some(Name::new(NAME)))
            .why();
        assert_snapshot!(
            why.is_stuck(Cause::WebhookRejects)
                .blames(CulpritKind::Webhook, NAME)
        );
    }

    #[test]
    fn one_that_is_down_keeps_a_finalizer_on() {
        let node = with_webhook(Gate::Finalizers, false)
            .with(|it| it.object().finalizers.push(Name::new("a/b")));
        assert_snapshot!(
            node.why()
                .is_stuck(Cause::WebhookRejects)
                .blames(CulpritKind::Webhook, NAME)
        );
    }

    #[test]
    fn one_that_is_down_is_blamed_only_for_the_requests_that_it_sees() {
        with_webhook(Gate::ApiServer, true)
            .why()
            .is_stuck(Cause::WebhookRejects);
        with_webhook(Gate::ApiServer, false)
            .why()
            .is_waiting(Cause::Unknown);
        with_webhook(Gate::Volumes, true)
            .why()
            .is_waiting(Cause::Unknown);
    }
}
