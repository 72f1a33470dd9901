//! The connections under both protocols.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use super::Config;

pub type Connector = HttpsConnector<HttpConnector>;

/// `protocol` is what to ask for in the TLS handshake.
pub fn connector(config: &Config, protocol: &[u8]) -> Result<Connector> {
    #[expect(
        deprecated,
        reason = "its successor takes minutes to compile, and kube has this"
    )]
    let provider = rustls::crypto::ring::default_provider().into();
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    let builder = match &config.authorities {
        _ if !config.is_tls() => builder.with_root_certificates(roots),
        Some(path) => {
            for certificate in certificates(path)? {
                let added = roots.add(certificate);
                added.with_context(|| format!("cannot trust {}", path.display()))?;
            }
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier().context(
            "cannot use the system's certificate authorities; set OTEL_EXPORTER_OTLP_CERTIFICATE",
        )?,
    };
    let mut tls = match config.identity.as_ref().filter(|_| config.is_tls()) {
        Some((chain, key_path)) => {
            let key = PrivateKeyDer::from_pem_file(key_path)
                .with_context(|| format!("cannot read a key from {}", key_path.display()))?;
            builder
                .with_client_auth_cert(certificates(chain)?, key)
                .with_context(|| format!("cannot use the key in {}", key_path.display()))?
        }
        None => builder.with_no_client_auth(),
    };
    tls.alpn_protocols = vec![protocol.to_vec()];

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    Ok((tcp, tls).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(
        !certificates.is_empty(),
        "{} has no PEM certificate in it",
        path.display()
    );
    Ok(certificates)
}
