//! JSON documents that outlive a window.
//!
//! Each states the lowest format version that can hold it, so only a pipeline that uses a new feature loses the way back
//! to an older release. A reader refuses a later version, and also any field that it does not know, because it would
//! drop that field when it wrote the document back. So a field that was ever written stays in its type, and a new one is
//! left out while it has its default.
//!
//! The check for unknown fields cannot see into `#[serde(flatten)]`, or into untagged and internally tagged enums.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_ignored::Path;
use sha2::{Digest, Sha256};

use crate::{Result, fault, faults};

/// The key that column rules add to a source's state.
pub const RULES_KEY: &str = "renamed_with_rules";

pub trait Stored: Serialize + DeserializeOwned {
    /// The latest version that this release reads.
    const VERSION: u32 = 1;

    /// The lowest version that can hold this value. A type with several versions says here which its content needs.
    fn lowest_version(&self) -> u32 {
        Self::VERSION
    }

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
        serde_json::to_string(&Versioned { version: self.lowest_version(), body: self })
            .expect("stored types have string keys")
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
        let document: Self = read_whole(&mut serde_json::Deserializer::from_slice(bytes), object, &["version"])?;
        document.flaw().map_or(Ok(document), |flaw| Err(damaged(serde::de::Error::custom(flaw)).into()))
    }
}

/// Reads a `T`, and refuses any field that it has no place for. `others` are top-level keys that the caller looks after.
pub fn read_whole<'de, T: Deserialize<'de>>(
    json: impl Deserializer<'de, Error = serde_json::Error>,
    object: &str,
    others: &[&str],
) -> Result<T, Unreadable> {
    let mut unknown = None;
    let outcome = serde_ignored::deserialize(json, |path| {
        if !matches!(&path, Path::Map { parent: Path::Root, key } if others.contains(&key.as_str())) {
            unknown.get_or_insert_with(|| steps(&path).join("."));
        }
    });
    match (outcome, unknown) {
        (Ok(value), None) => Ok(value),
        (Ok(_), Some(field)) => Err(Unreadable::UnknownField { object: object.to_owned(), field }),
        (Err(cause), _) => Err(Unreadable::Damaged { object: object.to_owned(), cause }),
    }
}

/// Reads what a source keeps in the checkpoint.
pub fn read_source_state<T: DeserializeOwned>(state: &serde_json::Value) -> Result<T, Unreadable> {
    read_whole(state, "the checkpoint", &[RULES_KEY])
}

/// The keys and indexes that lead to a field. `Path` prints a `?` for each `Option` on the way.
fn steps(path: &Path<'_>) -> Vec<String> {
    match path {
        Path::Root => Vec::new(),
        Path::Seq { parent, index } => [steps(parent), vec![index.to_string()]].concat(),
        Path::Map { parent, key } => [steps(parent), vec![key.clone()]].concat(),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => steps(parent),
    }
}

faults! {
    pub enum Unreadable {
        Damaged { object: String, cause: serde_json::Error } => fault!("stored.damaged", Stop,
            "{object} is damaged ({cause})",
            "It was left as it is. If a later release wrote it, upgrade tidegate; otherwise restore it from a backup"),

        Newer { object: String, version: u32, known: u32 } => fault!("stored.newer_version", Stop,
            "{object} has format version {version}, and this tidegate knows versions up to {known}",
            "Upgrade tidegate"),

        UnknownField { object: String, field: String } => fault!("stored.unknown_field", Stop,
            "{object} has a field `{field}` that this tidegate does not know",
            "It was left as it is; upgrade tidegate"),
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
