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
