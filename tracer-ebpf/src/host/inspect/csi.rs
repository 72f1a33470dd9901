//! Whether a CSI driver is there to release its volumes.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use tracer_core::model::Name;
use tracer_core::node::layout::Roots;
use tracer_core::node::observation::Plan;

use crate::host::fs::NodeFs;

pub fn missing_drivers(fs: &NodeFs, roots: &Roots, plan: &Plan) -> BTreeMap<Name, String> {
    let drivers = plan.csi_drivers.iter();
    drivers
        .filter_map(|driver| Some((driver.clone(), why_missing(fs, roots, driver)?)))
        .collect()
}

/// Neither socket's name is fixed. These are the ones that the Kubernetes sidecars
/// suggest, and a driver that may be using others gets the benefit of the doubt.
fn why_missing(fs: &NodeFs, roots: &Roots, driver: &Name) -> Option<String> {
    const REGISTRAR_SUFFIX: &str = "-reg.sock";
    let registry = roots.kubelet.join("plugins_registry");
    let own = roots.kubelet.join("plugins").join(driver).join("csi.sock");
    let registration = registry.join(format!("{}{REGISTRAR_SUFFIX}", driver.as_str()));
    for socket in [&own, &registration] {
        match fs.connect(socket).map_err(|error| error.kind()) {
            Err(ErrorKind::NotFound) => {}
            Err(ErrorKind::ConnectionRefused) => {
                return Some(format!("nothing listens on {socket}"));
            }
            _ => return None,
        }
    }
    let mut others = fs
        .list(&registry)
        .into_iter()
        .filter(|name| !name.ends_with(REGISTRAR_SUFFIX.as_bytes()));
    let may_be_another = others.any(|name| fs.connect(&registry.join(name)).is_ok());
    (!may_be_another)
        .then(|| format!("{own} does not exist, and the driver has no socket in {registry}"))
}
