//! Rows of files, by their positions.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringTreemap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

/// By the file's path or URL.
pub type Positions = BTreeMap<String, RoaringTreemap>;

pub fn count(positions: &Positions) -> u64 {
    positions.values().map(RoaringTreemap::len).sum()
}

pub fn union<'a>(parts: impl IntoIterator<Item = &'a Positions>) -> Positions {
    let mut all = Positions::new();
    for (file, positions) in parts.into_iter().flatten() {
        *all.entry(file.clone()).or_default() |= positions;
    }
    all
}

pub fn without(all: &Positions, some: &Positions) -> Positions {
    let rest =
        all.iter().map(|(file, own)| (file.clone(), some.get(file).map_or_else(|| own.clone(), |some| own - some)));
    rest.filter(|(_, positions)| !positions.is_empty()).collect()
}

/// In Roaring's portable format.
pub fn to_bytes(positions: &RoaringTreemap) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(positions.serialized_size());
    positions.serialize_into(&mut bytes).expect("a vector takes any write");
    bytes
}

pub fn serialize<S: Serializer>(all: &Positions, output: S) -> Result<S::Ok, S::Error> {
    output.collect_map(all.iter().map(|(file, positions)| (file, BASE64_STANDARD.encode(to_bytes(positions)))))
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Positions, D::Error> {
    let decode = |(file, text): (String, String)| {
        let bytes = BASE64_STANDARD.decode(text).map_err(D::Error::custom)?;
        Ok((file, RoaringTreemap::deserialize_from(&bytes[..]).map_err(D::Error::custom)?))
    };
    BTreeMap::deserialize(input)?.into_iter().map(decode).collect()
}
