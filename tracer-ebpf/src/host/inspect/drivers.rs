//! Whether a CSI or DRA driver is there to release its volumes or claims, and which process it is.

use std::io::ErrorKind;

use tracer_core::model::{Name, NodePath, Pid};
use tracer_core::node::layout::{ReadFailures, Subject, is_absent};
use tracer_core::node::observation::{Inspection, Plan};

use crate::host::discovery::LinuxHost;
use crate::host::identity;
use crate::host::mounts::NodeMounts;

const SOCKETS: Subject = Subject::Detail("the sockets of CSI and DRA drivers");
const REGISTRAR_SUFFIX: &str = "-reg.sock";

enum Presence {
    Listening(Option<Pid>),
    Missing(String),
    Unknown,
}

struct Sockets<'a> {
    node: &'a LinuxHost,
    surveyed: &'a NodeMounts,
    failures: &'a ReadFailures,
}

pub fn read(
    node: &LinuxHost,
    surveyed: &NodeMounts,
    plan: &Plan,
    failures: &ReadFailures,
    inspection: &mut Inspection,
) {
    let sockets = Sockets {
        node,
        surveyed,
        failures,
    };
    let csi = plan.csi_drivers.iter().map(|driver| (driver, "csi.sock"));
    let dra = plan.dra_drivers.iter().map(|driver| (driver, "dra.sock"));
    for (driver, socket) in csi.chain(dra) {
        match sockets.presence(driver, socket) {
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

impl Sockets<'_> {
    /// `None` if there is no such socket.
    fn probe(&self, socket: &NodePath) -> Option<Presence> {
        match self.surveyed.fs.connect(socket) {
            Ok(stream) => Some(Presence::Listening(
                stream.and_then(|stream| identity::peer(&stream)?.pid),
            )),
            Err(error) if is_absent(&error) => None,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                Some(Presence::Missing(format!("nothing listens on {socket}")))
            }
            Err(error) => {
                self.failures.note(SOCKETS, socket, error);
                Some(Presence::Unknown)
            }
        }
    }

    /// The driver's own socket need not be named for it, as csi-driver-nfs's is not. Then its
    /// registrar knows it.
    fn presence(&self, driver: &Name, socket: &str) -> Presence {
        let root = &self.node.roots.kubelet;
        let registry = root.join("plugins_registry");
        let own = root.join("plugins").join(driver).join(socket);
        let at_usual_place = self.probe(&own);
        if let Some(listening @ Presence::Listening(_)) = at_usual_place {
            return listening;
        }
        let names = match self.surveyed.fs.list(&registry) {
            Ok(names) => names,
            Err(error) if is_absent(&error) => Vec::new(),
            Err(error) => {
                self.failures.note(SOCKETS, registry, error);
                return Presence::Unknown;
            }
        };
        // A driver that is updated without downtime puts its pod's UID after its name.
        let own_prefix = format!("{}-", driver.as_str());
        let may_be_its_own = |name: &[u8]| {
            name.starts_with(own_prefix.as_bytes()) || !name.ends_with(REGISTRAR_SUFFIX.as_bytes())
        };
        let usual_registrar = registry.join(format!("{}{REGISTRAR_SUFFIX}", driver.as_str()));
        let (mut registered, mut may_be_registered) = (None, false);
        for name in names {
            match self.as_registered(&registry.join(&name), driver) {
                Some(listening @ Presence::Listening(_)) => return listening,
                Some(Presence::Unknown) => may_be_registered |= may_be_its_own(&name),
                missing => registered = missing.or(registered),
            }
        }
        // Where no registrar answers, a driver that may be there gets the benefit of the doubt.
        let by_registrar = || match self.probe(&usual_registrar) {
            Some(listening @ Presence::Listening(_)) => Some(listening),
            _ if may_be_registered => Some(Presence::Unknown),
            missing => missing,
        };
        let presence = registered.or(at_usual_place).or_else(by_registrar);
        presence.unwrap_or_else(|| {
            Presence::Missing(format!(
                "{own} does not exist, and the driver has no socket in {registry}"
            ))
        })
    }

    /// `None` if the registrar is dead, or another driver's.
    fn as_registered(&self, registrar: &NodePath, driver: &Name) -> Option<Presence> {
        let NodeMounts { fs, mounts, .. } = self.surveyed;
        let stream = match fs.connect(registrar) {
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::ConnectionRefused => {
                return None;
            }
            stream => self.failures.check(SOCKETS, registrar, stream).flatten(),
        };
        let Some(info) = stream.and_then(|it| self.node.registrars.ask(registrar, it)) else {
            return Some(Presence::Unknown);
        };
        if info.name != driver.as_str() {
            return None;
        }
        if info.endpoint.is_empty() {
            return self.probe(registrar);
        }
        // A pod gave this path, so it may not lead podhold out of the drivers' directories.
        let endpoint = info.endpoint.trim_start_matches("unix://");
        let endpoint = fs.resolve_locally(mounts, &NodePath::new(endpoint));
        let roots = &self.node.roots;
        let mount = mounts.containing(fs.namespace, &endpoint);
        if !endpoint.is_within(&roots.kubelet)
            || endpoint.is_within(&roots.pods())
            || mount.is_some_and(|mount| mount.has_server())
        {
            return Some(Presence::Unknown);
        }
        let absent = || Presence::Missing(format!("its socket {endpoint} does not exist"));
        Some(self.probe(&endpoint).unwrap_or_else(absent))
    }
}
