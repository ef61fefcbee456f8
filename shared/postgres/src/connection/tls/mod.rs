//! The TLS handshake, with the files that the URL names.

mod certificate;
mod verifier;

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::certificate::Certificate;
use self::verifier::{Trusted, Verifier};
use super::url::{ChannelBinding, Host, PostgresUrl, SslMode};
use crate::error::{PostgresError, PostgresResult};

/// Also returns the hash that SCRAM may bind a login to.
pub async fn handshake(
    url: &PostgresUrl,
    host: &Host,
    tcp: TcpStream,
) -> PostgresResult<(TlsStream<TcpStream>, Option<Vec<u8>>)> {
    let failed = |cause: String| PostgresError::Tls { server: host.to_string(), cause };
    let name = host.name.clone().try_into().map_err(|_| failed("the host is not a valid name".into()))?;
    let (config, verifier) = client_config(url).await?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, tcp).await;
    let seen = verifier.seen();
    let advice = seen.advice.map(|advice| format!(". {advice}")).unwrap_or_default();
    let stream = stream.map_err(|cause| failed(format!("{cause}{advice}")))?;
    if url.channel_binding == ChannelBinding::Require && seen.certificate_hash.is_none() {
        return Err(failed(
            "the server's certificate allows no channel binding. Issue it one with SHA-256 and an RSA key of 2048 bits \
             or a P-256 key, or remove channel_binding=require"
                .into(),
        ));
    }
    Ok((stream, seen.certificate_hash))
}

async fn client_config(url: &PostgresUrl) -> PostgresResult<(ClientConfig, Arc<Verifier>)> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let checks_chain = url.ssl_mode >= SslMode::VerifyCa || url.root_certificates.is_some();
    let trusted = if checks_chain { Some(load_trusted(url).await?) } else { None };
    let checks_name = url.ssl_mode == SslMode::VerifyFull;
    let verifier = Arc::new(Verifier::new(trusted, checks_name, provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider supports its own default versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone());
    let config = match &url.client_certificate {
        Some(path) => {
            let identity = client_identity(&provider, path, url.client_key.as_ref().unwrap_or(path))?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    Ok((config, verifier))
}

/// rustls's own check that the two belong together refuses a certificate of version 1.
fn client_identity(provider: &CryptoProvider, path: &str, key_path: &str) -> PostgresResult<CertifiedKey> {
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|cause| bad_file("sslkey", key_path, cause))?;
    let key = provider.key_provider.load_private_key(key).map_err(|cause| bad_file("sslkey", key_path, cause))?;
    let chain = certificates("sslcert", path)?;
    let own = Certificate::read(&chain[0]).map_err(|cause| bad_file("sslcert", path, cause))?;
    if key.public_key().is_some_and(|public| *public != *own.key_info) {
        return Err(bad_file("sslkey", key_path, "it is not the key of sslcert"));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn bad_file(parameter: &'static str, path: &str, cause: impl ToString) -> PostgresError {
    PostgresError::BadTlsFile { parameter, path: path.to_owned(), cause: cause.to_string() }
}

fn certificates(parameter: &'static str, path: &str) -> PostgresResult<Vec<CertificateDer<'static>>> {
    parse_certificates(parameter, path, &std::fs::read(path).map_err(|cause| bad_file(parameter, path, cause))?)
}

fn parse_certificates(parameter: &'static str, path: &str, pem: &[u8]) -> PostgresResult<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(bad_file(parameter, path, "it holds no PEM certificate")),
        found => found.map_err(|cause| bad_file(parameter, path, cause)),
    }
}

async fn load_trusted(url: &PostgresUrl) -> PostgresResult<Trusted> {
    let certificates = match (url.root_certificates.as_deref(), &url.cloud) {
        (None | Some("system"), _) => rustls_native_certs::load_native_certs().certs,
        (Some(object), Some(cloud)) if object.starts_with("s3://") => {
            let pem = cloud.object(object).await.map_err(PostgresError::Cloud)?;
            let pem = pem.ok_or_else(|| bad_file("sslrootcert", object, "there is no such object"))?;
            parse_certificates("sslrootcert", object, &pem)?
        }
        (Some(path), _) => certificates("sslrootcert", path)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    Ok(Trusted { certificates, roots })
}
