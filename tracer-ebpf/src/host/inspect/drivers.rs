//! Whether a CSI or DRA driver is there to release its volumes or claims, and which process it is.

use std::io::ErrorKind;

use tracer_core::model::{Name, NodePath, Pid};
use tracer_core::node::layout::{Reader, Roots, Subject, is_absent};
use tracer_core::node::observation::{Inspection, Plan};

use crate::host::fs::NodeFs;
use crate::host::identity;

const SOCKETS: Subject = Subject::Detail("the sockets of CSI and DRA drivers");
const REGISTRAR_SUFFIX: &str = "-reg.sock";

enum Presence {
    Listening(Option<Pid>),
    Missing(String),
    Unknown,
}

pub fn read(fs: &NodeFs, reader: Reader, roots: &Roots, plan: &Plan, inspection: &mut Inspection) {
    let csi = plan.csi_drivers.iter().map(|driver| (driver, "csi.sock"));
    let dra = plan.dra_drivers.iter().map(|driver| (driver, "dra.sock"));
    for (driver, socket) in csi.chain(dra) {
        match presence(fs, reader, roots, driver, socket) {
            Presence::Listening(Some(pid)) => {
                inspection.driver_processes.insert(driver.clone(), pid);
            }
            Presence::Missing(reason) => {
                inspection.missing_drivers.insert(driver.clone(), reason);
            }
            Presence::Listening(None) | Presence::Unknown => {}
        }
    }
}

/// `None` if there is no such socket.
fn probe(fs: &NodeFs, reader: Reader, socket: &NodePath) -> Option<Presence> {
    match fs.connect(socket) {
        Ok(stream) => Some(Presence::Listening(
            stream.and_then(|stream| identity::peer(&stream)?.pid),
        )),
        Err(error) if is_absent(&error) => None,
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            Some(Presence::Missing(format!("nothing listens on {socket}")))
        }
        Err(error) => {
            reader.failures.note(SOCKETS, socket, error);
            Some(Presence::Unknown)
        }
    }
}

/// Neither socket's name is fixed. These are the ones that Kubernetes' sidecars and helper
/// library suggest, and a driver that may be using others gets the benefit of the doubt.
fn presence(fs: &NodeFs, reader: Reader, roots: &Roots, driver: &Name, socket: &str) -> Presence {
    let registry = roots.kubelet.join("plugins_registry");
    let own = roots.kubelet.join("plugins").join(driver).join(socket);
    let registration = registry.join(format!("{}{REGISTRAR_SUFFIX}", driver.as_str()));
    if let Some(presence) = probe(fs, reader, &own).or_else(|| probe(fs, reader, &registration)) {
        return presence;
    }
    let registered = match fs.list(&registry) {
        Ok(names) => names,
        Err(error) if is_absent(&error) => Vec::new(),
        Err(error) => {
            reader.failures.note(SOCKETS, registry, error);
            return Presence::Unknown;
        }
    };
    // A driver that is updated without downtime puts its pod's UID after its name.
    let own_prefix = format!("{}-", driver.as_str());
    let may_be_its_own = |name: &&Vec<u8>| {
        name.starts_with(own_prefix.as_bytes()) || !name.ends_with(REGISTRAR_SUFFIX.as_bytes())
    };
    let may_be_alive = |name: &Vec<u8>| {
        matches!(
            probe(fs, reader, &registry.join(name)),
            Some(Presence::Listening(_) | Presence::Unknown)
        )
    };
    if registered.iter().filter(may_be_its_own).any(may_be_alive) {
        return Presence::Unknown;
    }
    Presence::Missing(format!(
        "{own} does not exist, and the driver has no socket in {registry}"
    ))
}
