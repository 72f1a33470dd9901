//! Which of this node's pods a webhook's selectors match. Labels are looked at, and never kept.

use std::collections::{BTreeMap, BTreeSet};

use hyper::header::{ACCEPT, HeaderValue};
use kube::core::Request;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracer_core::model::{Name, PodUid};
use tracer_core::node::api_json::Framing;
use tracer_core::node::api_json::bounded::Labels;
use tracer_core::node::api_objects::{LabelSelector, Object, Pod};

use super::few_at_once;
use crate::sources::api::error::ApiError;
use crate::sources::api::server::{ApiServer, PODS};

/// The API server gives every namespace this label, so a selector on it needs no request.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selectors {
    namespace_selector: LabelSelector,
    object_selector: LabelSelector,
    match_conditions: Vec<IgnoredAny>,
}

impl Selectors {
    fn needs_namespace_labels(&self) -> bool {
        self.namespace_selector
            .keys()
            .any(|key| key != NAMESPACE_NAME)
    }

    fn select_object(&self, labels: &Labels) -> bool {
        self.match_conditions.is_empty() && selects(&self.object_selector, labels.whole())
    }

    /// `labels` is `None` if they were not read.
    fn select_namespace(&self, name: &Name, labels: Option<&Labels>) -> bool {
        if self.needs_namespace_labels() {
            return selects(&self.namespace_selector, labels.and_then(Labels::whole));
        }
        let known = BTreeMap::from([(NAMESPACE_NAME.to_owned(), name.as_str().to_owned())]);
        selects(&self.namespace_selector, Some(&known))
    }
}

/// Without the labels, only an empty selector is certain to match.
fn selects(selector: &LabelSelector, labels: Option<&BTreeMap<String, String>>) -> bool {
    selector.matches(labels) == Some(true)
}

/// For each webhook, the pods that it certainly intercepts.
pub async fn certain_pods(
    server: &ApiServer,
    webhooks: &[&Selectors],
) -> Result<Vec<Vec<PodUid>>, ApiError> {
    let mut candidates = vec![Vec::new(); webhooks.len()];
    each_pod(server, |object| {
        let Some(pod) = object.to_api_pod() else {
            return;
        };
        for (webhook, pods) in webhooks.iter().zip(&mut candidates) {
            if webhook.select_object(&object.metadata.labels) {
                pods.push((pod.name.namespace.clone(), pod.uid.clone()));
            }
        }
    })
    .await?;
    let names: BTreeSet<Name> = candidates.iter().flatten().map(|it| it.0.clone()).collect();
    let requests = names.into_iter().map(|name| async move {
        let selected = select_namespace(server, webhooks, &name).await?;
        Ok((name, selected))
    });
    let namespaces = BTreeMap::from_iter(few_at_once(requests).await?);
    let selected = candidates.into_iter().enumerate().map(|(webhook, pods)| {
        let pods = pods
            .into_iter()
            .filter(|(name, _)| namespaces[name][webhook]);
        pods.map(|(_, uid)| uid).collect()
    });
    Ok(selected.collect())
}

async fn each_pod(server: &ApiServer, visit: impl FnMut(Pod)) -> Result<(), ApiError> {
    let params = ListParams::default().match_any();
    let mut request = Request::new(PODS).list(&params.fields(&server.on_node()));
    if let Ok(request) = &mut request {
        let only_metadata = HeaderValue::from_static(ONLY_METADATA);
        request.headers_mut().insert(ACCEPT, only_metadata);
    }
    let response = server.send(request, Framing::List, None).await?;
    response.each_item(visit).await.map(drop)
}

/// Whether each webhook selects it.
async fn select_namespace(
    server: &ApiServer,
    webhooks: &[&Selectors],
    name: &Name,
) -> Result<Vec<bool>, ApiError> {
    let mut namespace: Option<Object<IgnoredAny>> = None;
    if webhooks.iter().any(|it| it.needs_namespace_labels()) {
        namespace = server.get("/api/v1/namespaces", name.as_str()).await?;
    }
    let labels = namespace.as_ref().map(|it| &it.metadata.labels);
    Ok(Vec::from_iter(
        webhooks.iter().map(|it| it.select_namespace(name, labels)),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_is_selected_only_when_that_is_certain() {
        let labels: Labels = serde_json::from_value(json!({"app": "web"})).unwrap();
        let is_selected = |fields: Value, of_namespace| {
            let selectors: Selectors = serde_json::from_value(fields).unwrap();
            selectors.select_object(&labels)
                && selectors.select_namespace(&Name::new("shop"), of_namespace)
        };
        let none = Labels::default();
        let (unread, read) = (None, Some(&none));
        let without = |key, value| {
            json!({"namespaceSelector": {"matchExpressions": [
                {"key": key, "operator": "NotIn", "values": [value]},
            ]}})
        };
        let of_app = |app| json!({"objectSelector": {"matchLabels": {"app": app}}});

        assert!(is_selected(json!({}), unread));
        assert!(!is_selected(
            json!({"matchConditions": [{"expression": "true"}]}),
            read
        ));
        assert!(is_selected(of_app("web"), unread));
        assert!(!is_selected(of_app("db"), unread));
        assert!(is_selected(without(NAMESPACE_NAME, "kube-system"), unread));
        assert!(!is_selected(without(NAMESPACE_NAME, "shop"), unread));
        assert!(is_selected(without("exempt", "yes"), read));
        assert!(!is_selected(without("exempt", "yes"), unread));
    }
}
