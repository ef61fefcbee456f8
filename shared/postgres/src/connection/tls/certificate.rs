//! The few parts of a certificate that a connection needs when it does not verify it.
//!
//! libpq then takes any certificate. rustls's own parser refuses version 1 and unknown critical extensions, so this
//! one looks no further than it must.

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use x509_cert::der::asn1::{AnyRef, UintRef};
use x509_cert::der::{self, Decode, Reader, SliceReader, Tag, Tagged};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoRef};

const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const SHA_1: &str = "1.3.14.3.2.26";
/// What aws-lc verifies.
const RSA_KEY_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;

pub struct Certificate<'a> {
    der: &'a [u8],
    pub is_version_1: bool,
    /// The whole `SubjectPublicKeyInfo`.
    pub key_info: &'a [u8],
    /// The contents of its `AlgorithmIdentifier`.
    pub key_algorithm: &'a [u8],
    key: SubjectPublicKeyInfoRef<'a>,
    signed_with: AlgorithmIdentifierRef<'a>,
}

impl<'a> Certificate<'a> {
    pub fn read(der: &'a [u8]) -> der::Result<Self> {
        let mut outer = contents(der)?;
        let mut fields = contents(outer.tlv_bytes()?)?;
        let is_version_1 = fields.peek_tag()? == Tag::Integer;
        // Any version, then the serial number, the algorithm, the issuer, the validity and the subject.
        for _ in 0..5 + usize::from(!is_version_1) {
            fields.tlv_bytes()?;
        }
        let key_info = fields.tlv_bytes()?;
        Ok(Self {
            der,
            is_version_1,
            key_info,
            key_algorithm: contents(key_info)?.decode::<AnyRef<'_>>()?.value(),
            key: SubjectPublicKeyInfoRef::from_der(key_info)?,
            signed_with: outer.decode()?,
        })
    }

    pub fn key(&self) -> &'a [u8] {
        self.key.subject_public_key.raw_bytes()
    }

    pub fn has_unsupported_rsa_size(&self) -> bool {
        let modulus = contents(self.key()).and_then(|mut key| key.decode::<UintRef<'_>>());
        self.key.algorithm.oid.to_string() == RSA
            && modulus.is_ok_and(|modulus| !RSA_KEY_BYTES.contains(&modulus.as_bytes().len()))
    }

    /// The `tls-server-end-point` hash of RFC 5929, for the signature algorithms that define one.
    pub fn end_point_hash(&self) -> Option<Vec<u8>> {
        let algorithm = match self.signed_with.oid.to_string() {
            pss if pss == RSA_PSS => self.hash_of_pss()?,
            other => other,
        };
        // Each line has RSA, ECDSA and the bare hash. MD5 and SHA-1 give way to SHA-256.
        Some(match algorithm.as_str() {
            "1.2.840.113549.1.1.4" | "1.2.840.113549.1.1.5" | "1.2.840.10045.4.1" | SHA_1 => self.hash::<Sha256>(),
            "1.2.840.113549.1.1.14" | "1.2.840.10045.4.3.1" | "2.16.840.1.101.3.4.2.4" => self.hash::<Sha224>(),
            "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" | "2.16.840.1.101.3.4.2.1" => self.hash::<Sha256>(),
            "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" | "2.16.840.1.101.3.4.2.2" => self.hash::<Sha384>(),
            "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" | "2.16.840.1.101.3.4.2.3" => self.hash::<Sha512>(),
            _ => return None,
        })
    }

    fn hash<D: Digest>(&self) -> Vec<u8> {
        D::digest(self.der).to_vec()
    }

    /// It is the parameter `[0]`, which is left out for SHA-1.
    fn hash_of_pss(&self) -> Option<String> {
        let first = SliceReader::new(self.signed_with.parameters?.value()).ok()?.decode::<AnyRef<'_>>();
        match first.ok().filter(|first| first.tag().number().value() == 0) {
            Some(hash) => Some(AlgorithmIdentifierRef::from_der(hash.value()).ok()?.oid.to_string()),
            None => Some(SHA_1.to_owned()),
        }
    }
}

fn contents(sequence: &[u8]) -> der::Result<SliceReader<'_>> {
    SliceReader::new(AnyRef::from_der(sequence)?.value())
}
