//! The admission webhooks that reject every change of a pod, because nothing answers for them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::params::ListParams;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracer_core::model::{Name, PodUid};
use tracer_core::node::observation::BrokenWebhook;

use crate::sources::api::error::ApiError;
use crate::sources::api::pod_object::{PodObject, on_node};
use crate::sources::api::server::ApiServer;

const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
/// The API server gives every namespace this label, so a selector on it needs no request.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

type Labels = BTreeMap<String, String>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Name,
    labels: Labels,
}

/// What the validating and the mutating kind have in common.
#[derive(Clone, Deserialize)]
struct Configuration {
    metadata: Metadata,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: Name,
    failure_policy: String,
    client_config: ClientConfig,
    rules: Vec<RuleWithOperations>,
    namespace_selector: LabelSelector,
    object_selector: LabelSelector,
    match_conditions: Vec<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
struct ClientConfig {
    /// A webhook with a URL has none, and the API says nothing of its health.
    service: Option<ServiceName>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct ServiceName {
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Namespace {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Service {
    spec: ServiceSpec,
}

#[derive(Deserialize)]
struct ServiceSpec {
    #[serde(default, rename = "type")]
    kind: String,
}

#[derive(Clone, Deserialize)]
struct EndpointSlice {
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Clone, Deserialize)]
struct Endpoint {
    #[serde(default)]
    conditions: Conditions,
}

#[derive(Clone, Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
}

impl Endpoint {
    /// An unknown readiness counts as ready, and a terminating endpoint may still be serving.
    fn may_answer(&self) -> bool {
        self.conditions.ready != Some(false) || self.conditions.serving == Some(true)
    }
}

impl Webhook {
    /// Whether a rule matches as the [API server's matcher] would.
    ///
    /// [API server's matcher]: https://github.com/kubernetes/kubernetes/blob/008b3652959ca58af8be3fb5b6ecfe9ae7638282/staging/src/k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules/rules.go
    fn intercepts(&self, operation: &str, subresource: &str) -> bool {
        let matches = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let has = |patterns: &Option<Vec<String>>, value| {
            patterns
                .iter()
                .flatten()
                .any(|pattern| matches(pattern, value))
        };
        let is_of_pods = |pattern: &String| {
            let (resource, below) = pattern.split_once('/').unwrap_or((pattern, ""));
            matches(resource, "pods") && matches(below, subresource)
        };
        let mut rules = self
            .rules
            .iter()
            .filter(|rule| rule.scope.as_deref() != Some("Cluster"));
        rules.any(|rule| {
            let is_of_core = has(&rule.api_groups, "") && has(&rule.api_versions, "v1");
            is_of_core
                && has(&rule.operations, operation)
                && rule.resources.iter().flatten().any(is_of_pods)
        })
    }

    /// What it would break if its service were down. `None` if that is no teardown.
    fn as_suspect(&self, configuration: &Name, is_mutating: bool) -> Option<BrokenWebhook> {
        let service = self.client_config.service.as_ref()?;
        let suspect = BrokenWebhook {
            name: self.name.clone(),
            configuration: configuration.clone(),
            is_mutating,
            service: Name::new(format!("{}/{}", service.namespace, service.name)),
            on_update: self.intercepts("UPDATE", ""),
            on_status: self.intercepts("UPDATE", "status"),
            on_delete: self.intercepts("DELETE", ""),
            pods: Vec::new(),
        };
        let is_on_teardown = suspect.on_update || suspect.on_status || suspect.on_delete;
        (is_on_teardown && self.failure_policy != "Ignore").then_some(suspect)
    }

    fn needs_namespace_labels(&self) -> bool {
        let selector = &self.namespace_selector;
        let exact = selector.match_labels.iter().flat_map(BTreeMap::keys);
        let expressions = selector.match_expressions.iter().flatten();
        exact
            .chain(expressions.map(|it| &it.key))
            .any(|key| key != NAMESPACE_NAME)
    }

    /// `namespaces` has the labels of those that could be read.
    fn certainly_selects(
        &self,
        object: &PodObject,
        namespaces: &BTreeMap<Name, Labels>,
    ) -> Option<PodUid> {
        let pod = object.pod.as_ref()?;
        let namespace = &pod.name.namespace;
        let namespace_labels = if self.needs_namespace_labels() {
            namespaces.get(namespace)?.clone()
        } else {
            Labels::from([(NAMESPACE_NAME.to_owned(), namespace.as_str().to_owned())])
        };
        let is_selected = self.match_conditions.is_empty()
            && selects(&self.namespace_selector, &namespace_labels)
            && selects(
                &self.object_selector,
                &object.metadata.labels.clone().unwrap_or_default(),
            );
        is_selected.then(|| pod.uid.clone())
    }
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

fn from_cache() -> ListParams {
    ListParams::default().match_any()
}

pub async fn find_broken(server: &ApiServer) -> Result<Vec<BrokenWebhook>, ApiError> {
    let mut suspects = suspects(server).await?;
    let services = suspects
        .iter()
        .filter_map(|(webhook, _)| webhook.client_config.service.clone());
    let services: BTreeSet<ServiceName> = services.collect();
    let checks = services.iter().map(|service| async move {
        Ok::<_, ApiError>(is_down(server, service).await?.then_some(service))
    });
    let down = try_join_all(checks).await?;
    suspects.retain(|(webhook, _)| down.contains(&webhook.client_config.service.as_ref()));
    if suspects.is_empty() {
        return Ok(Vec::new());
    }

    let params = from_cache().fields(&on_node(server.node()));
    let pods = server
        .list::<PodObject>("/api/v1/pods", &params)
        .await?
        .items;
    let mut namespaces = BTreeMap::new();
    if suspects
        .iter()
        .any(|(webhook, _)| webhook.needs_namespace_labels())
    {
        namespaces = labels_of_namespaces(server, &pods).await?;
    }
    let broken = suspects
        .into_iter()
        .map(|(webhook, suspect)| BrokenWebhook {
            pods: pods
                .iter()
                .filter_map(|pod| webhook.certainly_selects(pod, &namespaces))
                .collect(),
            ..suspect
        });
    Ok(broken.collect())
}

async fn suspects(server: &ApiServer) -> Result<Vec<(Webhook, BrokenWebhook)>, ApiError> {
    let params = from_cache();
    let (mutating, validating) = tokio::try_join!(
        server.list::<Configuration>(MUTATING, &params),
        server.list::<Configuration>(VALIDATING, &params),
    )?;
    let mut suspects = Vec::new();
    for (configurations, is_mutating) in [(mutating, true), (validating, false)] {
        for Configuration { metadata, webhooks } in configurations.items {
            suspects.extend(webhooks.into_iter().filter_map(|webhook| {
                let suspect = webhook.as_suspect(&metadata.name, is_mutating)?;
                Some((webhook, suspect))
            }));
        }
    }
    Ok(suspects)
}

async fn is_down(server: &ApiServer, service: &ServiceName) -> Result<bool, ApiError> {
    let ServiceName { namespace, name } = service;
    let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
    let params = from_cache().labels(&format!("kubernetes.io/service-name={name}"));
    let slices = server.list::<EndpointSlice>(&slices, &params).await?;
    let mut endpoints = slices
        .iter()
        .flat_map(|slice| slice.endpoints.iter().flatten());
    if endpoints.any(Endpoint::may_answer) {
        return Ok(false);
    }
    // An ExternalName service works without endpoints.
    let services = format!("/api/v1/namespaces/{namespace}/services");
    let service: Option<Service> = server.get(&services, name).await?;
    Ok(service.is_none_or(|service| service.spec.kind != "ExternalName"))
}

async fn labels_of_namespaces(
    server: &ApiServer,
    pods: &[PodObject],
) -> Result<BTreeMap<Name, Labels>, ApiError> {
    let names = pods
        .iter()
        .filter_map(|it| Some(it.pod.as_ref()?.name.namespace.clone()));
    let names: BTreeSet<Name> = names.collect();
    let requests = names
        .iter()
        .map(|name| server.get::<Namespace>("/api/v1/namespaces", name.as_str()));
    let namespaces = try_join_all(requests).await?.into_iter().flatten();
    Ok(namespaces
        .map(|it| (it.metadata.name, it.metadata.labels))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn webhook(mut fields: Value) -> Webhook {
        fields["clientConfig"] = json!({"service": {"namespace": "policy", "name": "gate"}});
        serde_json::from_value(fields).unwrap()
    }

    fn rule(operation: &str, resource: &str) -> Value {
        json!({"apiGroups": [""], "apiVersions": ["*"], "operations": [operation], "resources": [resource]})
    }

    /// Whether it is on an update, a status and a delete.
    fn intercepted(fields: Value) -> Option<[bool; 3]> {
        let suspect = webhook(fields).as_suspect(&Name::new("policy"), false)?;
        Some([suspect.on_update, suspect.on_status, suspect.on_delete])
    }

    #[test]
    fn a_wildcard_resource_does_not_cover_the_status() {
        for (operation, resource, expected) in [
            ("*", "*", Some([true, false, true])),
            ("*", "*/*", Some([true, true, true])),
            ("UPDATE", "pods/status", Some([false, true, false])),
            ("DELETE", "pods", Some([false, false, true])),
            ("CREATE", "pods", None),
            ("*", "pods/eviction", None),
            ("*", "services", None),
        ] {
            let found = intercepted(json!({"rules": [rule(operation, resource)]}));
            assert_eq!(found, expected, "{operation} {resource}");
        }
    }

    #[test]
    fn a_webhook_that_fails_open_or_is_on_other_objects_is_no_suspect() {
        let fails_open = json!({"failurePolicy": "Ignore", "rules": [rule("*", "pods")]});
        assert_eq!(intercepted(fails_open), None);
        for (field, value) in [
            ("scope", json!("Cluster")),
            ("apiGroups", json!(["metrics.k8s.io"])),
        ] {
            let mut rule = rule("*", "*");
            rule[field] = value;
            assert_eq!(intercepted(json!({"rules": [rule]})), None, "{field}");
        }
    }

    #[test]
    fn a_pod_is_selected_only_when_that_is_certain() {
        let pod = json!({"metadata": {"uid": "a", "namespace": "shop", "labels": {"app": "web"}}});
        let pod: PodObject = serde_json::from_value(pod).unwrap();
        let is_selected = |fields, namespaces: &_| {
            webhook(fields)
                .certainly_selects(&pod, namespaces)
                .is_some()
        };
        let unread = BTreeMap::new();
        let read = BTreeMap::from([(Name::new("shop"), Labels::new())]);
        let without = |key, value| {
            json!({"namespaceSelector": {"matchExpressions": [
                {"key": key, "operator": "NotIn", "values": [value]},
            ]}})
        };
        let of_app = |app| json!({"objectSelector": {"matchLabels": {"app": app}}});

        assert!(is_selected(json!({}), &unread));
        assert!(!is_selected(
            json!({"matchConditions": [{"expression": "true"}]}),
            &read
        ));
        assert!(is_selected(of_app("web"), &unread));
        assert!(!is_selected(of_app("db"), &unread));
        assert!(is_selected(without(NAMESPACE_NAME, "kube-system"), &unread));
        assert!(!is_selected(without(NAMESPACE_NAME, "shop"), &unread));
        assert!(is_selected(without("exempt", "yes"), &read));
        assert!(!is_selected(without("exempt", "yes"), &unread));
    }

    #[test]
    fn an_endpoint_is_down_only_if_it_says_so() {
        let may_answer = |conditions| {
            serde_json::from_value::<Endpoint>(json!({"conditions": conditions}))
                .unwrap()
                .may_answer()
        };
        assert!(may_answer(json!({})));
        assert!(may_answer(json!({"ready": false, "serving": true})));
        assert!(!may_answer(json!({"ready": false, "serving": false})));
    }
}
