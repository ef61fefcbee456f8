//! What each `sslmode` checks, as libpq defines it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::url::{PostgresUrl, SslMode};
use crate::error::{PostgresError, PostgresResult};

pub async fn client_config(url: &PostgresUrl) -> PostgresResult<ClientConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let checks_chain = url.ssl_mode >= SslMode::VerifyCa || url.root_certificates.is_some();
    let verifier = Verifier {
        trusted: if checks_chain { Some(Trusted::load(url).await?) } else { None },
        checks_name: url.ssl_mode == SslMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider supports its own default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(certificate) = &url.client_certificate else { return Ok(builder.with_no_client_auth()) };
    let key_path = url.client_key.as_ref().unwrap_or(certificate);
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|cause| bad_file("sslkey", key_path, cause))?;
    let chain = certificates("sslcert", certificate)?;
    builder.with_client_auth_cert(chain, key).map_err(|cause| bad_file("sslkey", key_path, cause))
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

#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trusted {
    async fn load(url: &PostgresUrl) -> PostgresResult<Self> {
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
        Ok(Self { certificates, roots })
    }
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate that is its own root is common, and rustls accepts no such chain.
            if !trusted.certificates.iter().any(|root| root == certificate) {
                verify_server_cert_signed_by_trust_anchor(&parsed, &trusted.roots, chain, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The `tls-server-end-point` hash of RFC 5929, for the signature algorithms that define one.
pub fn end_point_hash(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    use sha2::{Digest, Sha256, Sha384, Sha512};
    use x509_cert::der::Decode;

    let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
    // RSA and ECDSA, each with SHA-256, SHA-384 and SHA-512.
    match parsed.signature_algorithm.oid.to_string().as_str() {
        "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" => Some(Sha256::digest(certificate).to_vec()),
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => Some(Sha384::digest(certificate).to_vec()),
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => Some(Sha512::digest(certificate).to_vec()),
        _ => None,
    }
}
