//! The offsets file of a standalone Kafka Connect and of Debezium Server: a `HashMap<byte[], byte[]>` as Java serializes it.

/// The stream's header, the class with its two fields, and no superclass.
const MAP: &[u8] = b"\xAC\xED\x00\x05sr\x00\x11java.util.HashMap\x05\x07\xDA\xC1\xC3\x16\x60\xD1\x03\x00\x02\
    F\x00\x0AloadFactorI\x00\x09thresholdxp";
/// An array with its class, which only the first spells out.
const FIRST_ARRAY: &[u8] = b"ur\x00\x02[B\xAC\xF3\x17\xF8\x06\x08\x54\xE0\x02\x00\x00xp";
const LATER_ARRAY: &[u8] = b"uq\x00\x7E\x00\x02";
const NULL: &[u8] = b"p";
const END: &[u8] = b"x";

type Pair<'a> = (&'a [u8], Option<&'a [u8]>);

/// `None` if it is anything else, or cut short.
pub fn read(file: &[u8]) -> Option<Vec<Pair<'_>>> {
    // The two fields' values, then a block with the numbers of buckets and of entries.
    let mut rest = file.strip_prefix(MAP)?.get(8..)?.strip_prefix(b"w\x08")?.get(8..)?;
    let mut pairs = Vec::new();
    while rest != END {
        let (key, value) = (array(&mut rest)?, array(&mut rest)?);
        pairs.extend(key.map(|key| (key, value)));
    }
    Some(pairs)
}

fn array<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    if let Some(after) = rest.strip_prefix(NULL) {
        *rest = after;
        return Some(None);
    }
    let (length, after) = rest.strip_prefix(FIRST_ARRAY).or(rest.strip_prefix(LATER_ARRAY))?.split_first_chunk()?;
    let (bytes, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *rest = after;
    Some(Some(bytes))
}
