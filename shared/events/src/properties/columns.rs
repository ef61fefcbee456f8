//! Debezium's rules for columns: which are sent, and which are masked, hashed or cut short. Keys are exempt from all.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use tidegate_core::value::to_hex;
use tidegate_core::{Expression, NameLists, TableName};

use crate::property_reader::Reader;

/// A mask is built in memory for each event.
const LONGEST_MASK: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct ColumnRules {
    lists: NameLists,
    /// The first that has the column wins.
    mappings: Vec<(Vec<Expression>, Mapping)>,
}

#[derive(Clone, Debug)]
pub enum Mapping {
    /// To this many UTF-16 units, or bytes.
    Truncate(usize),
    Mask(String),
    Hash(Hasher),
}

#[derive(Clone)]
pub struct Hasher {
    digest: fn(&[u8]) -> String,
    salt: String,
    /// The first version hashes the string as Java serializes it.
    is_serialized: bool,
}

impl ColumnRules {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let lists = reader.lists("column");
        let mut mappings = Vec::new();
        for start in ["column.truncate.to.", "column.mask.with.", "column.mask.hash."] {
            for (rest, list) in reader.all_under(start) {
                let columns = Expression::split_list(&list).iter().map(|it| Expression::ignoring_case(it)).collect();
                // The rest of its name may hold the salt.
                let shown = format!("{start}…");
                mappings.extend(reader.check(&shown, columns).zip(reader.check(&shown, Mapping::parse(start, &rest))));
            }
        }
        Self { lists, mappings }
    }

    pub fn sends(&self, table: &TableName, column: &str) -> bool {
        self.lists.is_empty() || self.lists.allow(&full_name(table, column))
    }

    pub fn mapping(&self, table: &TableName, column: &str) -> Option<&Mapping> {
        let has = |columns: &[Expression]| columns.iter().any(|it| it.matches(&full_name(table, column)));
        self.mappings.iter().find(|(columns, _)| has(columns)).map(|(_, mapping)| mapping)
    }
}

fn full_name(table: &TableName, column: &str) -> String {
    format!("{}.{}.{column}", table.schema, table.name)
}

impl Mapping {
    fn parse(start: &str, rest: &str) -> Result<Self, String> {
        if start.ends_with("hash.") {
            return Hasher::parse(rest).map(Self::Hash);
        }
        let length = rest.strip_suffix(".chars").and_then(|number| number.parse().ok());
        match length.ok_or_else(|| format!("write its name as {start}N.chars"))? {
            length if start.ends_with("to.") => Ok(Self::Truncate(length)),
            length @ ..=LONGEST_MASK => Ok(Self::Mask("*".repeat(length))),
            _ => Err(format!("a mask has at most {LONGEST_MASK} characters")),
        }
    }
}

impl Hasher {
    /// `[v2.]ALGORITHM.with.salt.SALT`
    fn parse(text: &str) -> Result<Self, String> {
        fn hex<D: Digest>(bytes: &[u8]) -> String {
            to_hex(&D::digest(bytes))
        }
        let second_version = text.strip_prefix("v2.");
        let parts = second_version.unwrap_or(text).split_once(".with.salt.");
        let (algorithm, salt) = parts.ok_or("write its name as column.mask.hash.ALGORITHM.with.salt.SALT")?;
        if salt.starts_with("***") {
            return Err("its salt is the *** that `tidegate config` prints. Put the real one back".to_owned());
        }
        let digest = match algorithm.to_uppercase().replace('-', "").as_str() {
            "MD5" => hex::<Md5>,
            "SHA" | "SHA1" => hex::<Sha1>,
            "SHA224" => hex::<Sha224>,
            "SHA256" => hex::<Sha256>,
            "SHA384" => hex::<Sha384>,
            "SHA512" => hex::<Sha512>,
            _ => return Err("its algorithm must be MD5, SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512".to_owned()),
        };
        Ok(Self { digest, salt: salt.to_owned(), is_serialized: second_version.is_none() })
    }

    pub fn hash(&self, text: &str) -> String {
        let mut input = self.salt.clone().into_bytes();
        if self.is_serialized {
            serialize(text, &mut input)
        } else {
            input.extend(text.as_bytes())
        }
        (self.digest)(&input)
    }
}

impl std::fmt::Debug for Hasher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Hasher")
    }
}

/// A stream's header, a string's tag and length, and each UTF-16 unit in Java's modified UTF-8.
fn serialize(text: &str, out: &mut Vec<u8>) {
    let mut body = Vec::new();
    for unit in text.encode_utf16() {
        let low = 0x80 | (unit & 0x3f) as u8;
        match unit {
            1..=0x7f => body.push(unit as u8),
            0 | 0x80..=0x7ff => body.extend([0xc0 | (unit >> 6) as u8, low]),
            _ => body.extend([0xe0 | (unit >> 12) as u8, 0x80 | ((unit >> 6) & 0x3f) as u8, low]),
        }
    }
    out.extend([0xac, 0xed, 0, 5]);
    match u16::try_from(body.len()) {
        Ok(length) => out.extend([&[0x74][..], &length.to_be_bytes()].concat()),
        Err(_) => out.extend([&[0x7c][..], &(body.len() as u64).to_be_bytes()].concat()),
    }
    out.extend(body);
}
