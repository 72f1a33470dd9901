//! The admission webhooks that reject every change of a pod, because nothing answers for them.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use kube::core::params::ListParams;
use serde::Deserialize;
use tracer_core::model::Name;
use tracer_core::node::api_objects::{Metadata, Object, Reference};
use tracer_core::node::observation::BrokenWebhook;

use super::few_at_once;
use super::selection::{self, Selectors};
use crate::sources::api::error::ApiError;
use crate::sources::api::server::ApiServer;

const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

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
    #[serde(flatten)]
    selectors: Selectors,
}

#[derive(Clone, Default, Deserialize)]
struct ClientConfig {
    /// A webhook with a URL has none, and the API says nothing of its health.
    service: Option<Reference>,
}

#[derive(Default, Deserialize)]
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
}

fn from_cache() -> ListParams {
    ListParams::default().match_any()
}

pub async fn find_broken(server: &ApiServer) -> Result<Vec<BrokenWebhook>, ApiError> {
    let mut suspects = suspects(server).await?;
    let services = suspects
        .iter()
        .filter_map(|(webhook, _)| webhook.client_config.service.clone());
    let services: BTreeSet<Reference> = services.collect();
    let checks = services.iter().map(|service| async move {
        Ok::<_, ApiError>(is_down(server, service).await?.then_some(service))
    });
    let down = few_at_once(checks).await?;
    suspects.retain(|(webhook, _)| down.contains(&webhook.client_config.service.as_ref()));
    if suspects.is_empty() {
        return Ok(Vec::new());
    }

    let selectors: Vec<_> = suspects.iter().map(|(it, _)| &it.selectors).collect();
    let selected = selection::certain_pods(server, &selectors).await?;
    let broken = suspects.into_iter().zip(selected);
    let broken = broken.map(|((_, suspect), pods)| BrokenWebhook { pods, ..suspect });
    Ok(broken.collect())
}

async fn suspects(server: &ApiServer) -> Result<Vec<(Webhook, BrokenWebhook)>, ApiError> {
    let among = |collection, is_mutating| async move {
        let mut suspects = Vec::new();
        let visit = |Configuration { metadata, webhooks }| {
            suspects.extend(webhooks.into_iter().filter_map(|webhook| {
                let suspect = webhook.as_suspect(&Name::new(&metadata.name), is_mutating)?;
                Some((webhook, suspect))
            }));
        };
        server.list(collection, &from_cache(), visit).await?;
        Ok::<_, ApiError>(suspects)
    };
    let (mutating, validating) = tokio::try_join!(among(MUTATING, true), among(VALIDATING, false))?;
    Ok([mutating, validating].concat())
}

async fn is_down(server: &ApiServer, service: &Reference) -> Result<bool, ApiError> {
    let Reference { namespace, name } = service;
    let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
    let params = from_cache().labels(&format!("kubernetes.io/service-name={name}"));
    let mut may_answer = false;
    let visit = |slice: EndpointSlice| {
        may_answer |= slice.endpoints.iter().flatten().any(Endpoint::may_answer);
    };
    server.list(&slices, &params, visit).await?;
    if may_answer {
        return Ok(false);
    }
    // An ExternalName service works without endpoints.
    let services = format!("/api/v1/namespaces/{namespace}/services");
    let service: Option<Object<ServiceSpec>> = server.get(&services, name).await?;
    Ok(service.is_none_or(|service| service.spec.kind != "ExternalName"))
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
