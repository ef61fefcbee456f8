//! What each `sslmode` checks, as libpq defines it.

use std::sync::{Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

/// Ed448, and RSA-PSS keys with SHA-256, SHA-384 and SHA-512. OpenSSL has these, and rustls cannot verify them.
const UNVERIFIABLE_SCHEMES: [u16; 4] = [0x0808, 0x0809, 0x080a, 0x080b];

const REISSUE: &str = "Issue the server a version 3 certificate with a subjectAltName, CA:FALSE, no unknown critical \
    extension, SHA-256, and an RSA key of 2048 bits or a P-256 key. Until then, sslmode=require with no sslrootcert \
    encrypts without verifying";

#[derive(Debug)]
pub struct Trusted {
    pub certificates: Vec<CertificateDer<'static>>,
    pub roots: RootCertStore,
}

/// Serves one handshake.
#[derive(Debug)]
pub struct Verifier {
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
    seen: Mutex<Seen>,
}

/// What the handshake has shown.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// Why the certificate was refused and what to do, where rustls's own words say too little.
    pub advice: Option<String>,
    /// What a login may be bound to. Only a server that has proved that it holds the certificate's key gets one.
    pub certificate_hash: Option<Vec<u8>>,
}

impl Verifier {
    pub fn new(trusted: Option<Trusted>, checks_name: bool, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { trusted, checks_name, algorithms, seen: Mutex::default() }
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn note(&self, change: impl FnOnce(&mut Seen)) {
        change(&mut self.seen.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// `verify` is given the algorithms that fit both the scheme and the certificate's key.
    fn check_signature(
        &self,
        certificate: &CertificateDer<'_>,
        scheme: SignatureScheme,
        verify: impl FnOnce(&Certificate<'_>, &[&dyn SignatureVerificationAlgorithm]) -> Result<(), rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let certificate = Certificate::read(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(known, _)| *known == scheme);
        let fitting: Vec<_> = of_scheme
            .flat_map(|(_, algorithms)| algorithms.iter().copied())
            .filter(|algorithm| *algorithm.public_key_alg_id() == *certificate.key_algorithm)
            .collect();
        if !fitting.is_empty() && !certificate.has_unsupported_rsa_size() {
            verify(&certificate, &fitting)?;
            self.note(|seen| seen.certificate_hash = certificate.end_point_hash());
        } else if self.trusted.is_some() {
            let advice = format!("The server's key is too short, or of a kind that tidegate cannot verify. {REISSUE}");
            self.note(|seen| seen.advice = Some(advice));
            return Err(CertificateError::BadSignature.into());
        }
        // With no roots anyone's certificate passes, so the signature protects nothing but a channel binding.
        Ok(HandshakeSignatureValid::assertion())
    }
}

fn advice(certificate: &CertificateDer<'_>, refusal: &rustls::Error) -> Option<String> {
    use CertificateError as E;
    let rustls::Error::InvalidCertificate(refusal) = refusal else { return None };
    if Certificate::read(certificate).is_ok_and(|certificate| certificate.is_version_1) {
        return Some(format!(
            "The server's certificate is of X.509 version 1, which tidegate verifies only under sslmode=verify-ca with \
             that very certificate in sslrootcert. {REISSUE}"
        ));
    }
    match refusal {
        E::UnknownIssuer | E::Expired | E::ExpiredContext { .. } | E::NotValidYet | E::NotValidYetContext { .. } => {
            None
        }
        E::NotValidForName | E::NotValidForNameContext { .. } => Some(
            "The host must be in the certificate's subjectAltName; a common name does not count. sslmode=verify-ca \
             checks no name"
                .to_owned(),
        ),
        _ => Some(REISSUE.to_owned()),
    }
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
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let verify = || {
            let parsed = || ParsedCertificate::try_from(certificate);
            // A self-signed certificate that is its own root is common, and rustls accepts no such chain.
            if !trusted.certificates.iter().any(|root| root == certificate) {
                verify_server_cert_signed_by_trust_anchor(&parsed()?, &trusted.roots, chain, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed()?, name)?;
            }
            Ok(ServerCertVerified::assertion())
        };
        verify().inspect_err(|refusal| self.note(|seen| seen.advice = advice(certificate, refusal)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_signature(certificate, signed.scheme, |certificate, algorithms| {
            let verifies = |algorithm: &&dyn SignatureVerificationAlgorithm| {
                algorithm.verify_signature(certificate.key(), message, signed.signature()).is_ok()
            };
            if algorithms.iter().any(verifies) { Ok(()) } else { Err(CertificateError::BadSignature.into()) }
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_signature(certificate, signed.scheme, |certificate, _| {
            verify_tls13_signature_with_raw_key(message, &certificate.key_info.into(), signed, &self.algorithms)
                .map(drop)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.extend(UNVERIFIABLE_SCHEMES.map(SignatureScheme::from));
        schemes
    }
}
