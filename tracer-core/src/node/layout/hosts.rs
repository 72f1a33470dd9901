//! The [hosts file] that kubelet keeps in a pod's directory.
//!
//! [hosts file]: https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/kubelet/kubelet_pods.go

use crate::model::Name;
use crate::node::observation::HostName;

/// After its fixed lines, kubelet writes `IP [<host>.<subdomain>.<namespace>.svc.<domain>] <host>`.
pub fn parse_hosts(text: &[u8]) -> Option<HostName> {
    let text = String::from_utf8_lossy(text);
    let mut lines = text.lines();
    // With the host's network, the file is a copy of the node's.
    if lines.next()? != "# Kubernetes-managed hosts file." {
        return None;
    }
    let mut entries = lines
        .take_while(|line| !line.starts_with('#'))
        .map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>());
    let is_fixed = |name: &&str| *name == "localhost" || name.starts_with("ip6-");
    let names = entries.find(|names| !names.is_empty() && !names.iter().any(is_fixed))?;
    let labels: Vec<&str> = names[0].split('.').collect();
    let namespace = match labels[..] {
        [_, _, namespace, "svc", ..] => Some(Name::new(namespace)),
        _ => None,
    };
    Some(HostName {
        name: Name::new(names.last()?),
        namespace,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXED: &str = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\nfe00::2\tip6-allrouters\n";

    fn parse(rest: &str) -> Option<(Name, Option<Name>)> {
        parse_hosts(format!("{FIXED}{rest}").as_bytes()).map(|host| (host.name, host.namespace))
    }

    #[test]
    fn the_hosts_file_gives_a_name_and_with_a_subdomain_a_namespace() {
        assert_eq!(parse("10.0.0.5\tweb-0\n"), Some((Name::new("web-0"), None)));
        let full = "10.0.0.5\tweb-0.web.shop.svc.cluster.local\tweb-0\n";
        assert_eq!(
            parse(full),
            Some((Name::new("web-0"), Some(Name::new("shop"))))
        );
    }

    #[test]
    fn aliases_and_the_nodes_own_file_give_none() {
        assert_eq!(
            parse("\n# Entries added by HostAliases.\n10.1.1.1\tdb\n"),
            None
        );
        assert_eq!(
            parse_hosts(b"# Kubernetes-managed hosts file (host network).\n10.0.0.1 node-1\n"),
            None
        );
    }
}
