//! pgvector's values: `[1,2.5]`, and `{1:0.5,7:2}/9` for a sparse one.

use tidegate_core::value;

use crate::connect::{Group, Writer};

/// `write` writes one number.
pub fn dense<W: Writer>(out: &mut W, text: &[u8], write: impl Fn(&mut W, &[u8]) -> Option<()>) -> Option<()> {
    out.try_array(items(text.strip_prefix(b"[")?.strip_suffix(b"]")?), write)
}

pub fn sparse(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    let (entries, dimensions) = split(text, b'/')?;
    let pair = |entry| {
        let (index, number) = split(entry, b':')?;
        Some((value::integer(index)?, value::float(number)?))
    };
    let mut pairs: Vec<(i64, f64)> =
        items(entries.strip_prefix(b"{")?.strip_suffix(b"}")?).map(pair).collect::<Option<_>>()?;
    // Debezium's order is that of a Java `HashMap` made for this many entries.
    let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two() as i64;
    pairs.sort_by_key(|(index, _)| index % buckets);
    write_sparse(out, value::integer(dimensions)?, pairs);
    Some(())
}

pub fn write_sparse(out: &mut impl Writer, dimensions: i64, pairs: impl IntoIterator<Item = (i64, f64)>) {
    out.open(Group::Struct);
    out.member("dimensions").integer(dimensions);
    out.member("vector").array(pairs, |out, (index, number)| {
        out.open(Group::Pair);
        out.item().integer(index);
        out.item().double(number);
        out.close(Group::Pair);
    });
    out.close(Group::Struct);
}

/// Whether a sparse vector, or any in an array of them, has more dimensions than Debezium's 16 bits can count.
pub fn is_wide(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'/').skip(1).any(|rest| {
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        value::integer(&rest[..digits]).is_some_and(|dimensions| dimensions > i16::MAX.into())
    })
}

fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').filter(move |_| !list.is_empty())
}

fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}
