//! JSON documents that outlive a window. Each carries its format's version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Result, fault, faults};

pub trait Stored: Serialize + DeserializeOwned {
    const VERSION: u32;

    /// What is wrong with a document that has the right shape, if using it would panic.
    fn flaw(&self) -> Option<&'static str> {
        None
    }

    fn encode(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u32,
            #[serde(flatten)]
            body: &'a T,
        }
        serde_json::to_string(&Versioned { version: Self::VERSION, body: self }).expect("stored types have string keys")
    }

    /// `object` names the document in an error.
    fn decode(bytes: &[u8], object: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let damaged = |cause| Unreadable::Damaged { object: object.to_owned(), cause };
        let Header { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version > Self::VERSION {
            return Err(Unreadable::Newer { object: object.to_owned(), version, known: Self::VERSION }.into());
        }
        let document: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        document.flaw().map_or(Ok(document), |flaw| Err(damaged(serde::de::Error::custom(flaw)).into()))
    }
}

faults! {
    pub enum Unreadable {
        Damaged { object: String, cause: serde_json::Error } => fault!("stored.damaged", Stop,
            "{object} is damaged ({cause})", "Nothing was changed; restore it from a backup"),

        Newer { object: String, version: u32, known: u32 } => fault!("stored.newer_version", Stop,
            "{object} has format version {version}, and this tidegate knows versions up to {known}",
            "Upgrade tidegate"),
    }
}

/// Whether no pipeline can have counted this far, so that adding to it might overflow.
pub fn is_absurd(count: u64) -> bool {
    count > 1 << 56
}

/// A fingerprint that is the same in every release.
pub fn digest(bytes: &[u8]) -> String {
    faster_hex::hex_string(&Sha256::digest(bytes)[..16])
}

/// An id that no other process makes.
pub fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
