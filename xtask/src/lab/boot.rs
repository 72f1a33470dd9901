//! Starts the cluster's services in the order in which they need each other.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::layout::{NODE_NAME, STATE};
use super::{Action, Lab, Service, Tools, config, host, image};
use crate::wait;

const PATIENCE: Duration = Duration::from_secs(120);
const IMAGE_ARCHIVE: &str = "image.tar";

/// Returns once a pod can be created and run.
pub fn boot(lab: &Lab, tools: &Tools) -> Result<()> {
    config::write(&lab.state, tools)?;
    host::prepare(lab)?;

    for service in [Service::Etcd, Service::Containerd, Service::Apiserver] {
        lab.control(service, Action::Start)?;
    }
    image::write(&tools.busybox, &lab.state.join(IMAGE_ARCHIVE))?;
    let archive = format!("{STATE}/{IMAGE_ARCHIVE}");
    await_service(lab, Service::Containerd, "the image's import", || {
        lab.run(&["ctr", "--namespace", "k8s.io", "images", "import", &archive])
            .map(drop)
    })?;
    await_service(lab, Service::Apiserver, "the API server", || {
        lab.run(&["kubectl", "get", "--raw", "/readyz"]).map(drop)
    })?;

    for service in [Service::ControllerManager, Service::Kubelet] {
        lab.control(service, Action::Start)?;
    }
    await_service(lab, Service::Kubelet, "the node", || {
        let row = lab.run(&["kubectl", "get", "node", NODE_NAME, "--no-headers"])?;
        ensure!(row.split_whitespace().nth(1) == Some("Ready"), "{row}");
        Ok(())
    })?;
    await_service(
        lab,
        Service::ControllerManager,
        "what every pod mounts",
        || {
            lab.run(&[
                "kubectl",
                "get",
                "serviceaccount/default",
                "configmap/kube-root-ca.crt",
            ])
            .map(drop)
        },
    )
}

/// Waits for `check` to pass. A failure quotes the log, which goes away with the lab.
fn await_service(
    lab: &Lab,
    service: Service,
    what: &str,
    check: impl Fn() -> Result<()>,
) -> Result<()> {
    wait::until(what, PATIENCE, check).with_context(|| {
        let tail = lab
            .run(&["tail", "-n", "20", &service.log()])
            .unwrap_or_default();
        format!(
            "the lab did not start; {} ends with:\n{tail}",
            service.log()
        )
    })
}
