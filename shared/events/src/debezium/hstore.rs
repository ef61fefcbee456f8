//! An hstore as a JSON object. Debezium puts that inside a string, where consumers would see any other order of keys.

use tidegate_core::value::{ArrayText, Token};

use crate::json::JsonBuffer;

/// `"a"=>"1", "b"=>NULL`, in the order of a Java `HashMap`.
pub fn object(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let mut pairs = pairs(text)?;
    let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    pairs.sort_by_cached_key(|(key, _)| {
        let hash = key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ hash >> 16) % buckets
    });
    out.push(b'{');
    for (index, (key, value)) in pairs.iter().enumerate() {
        out.raw(if index == 0 { "" } else { "," });
        out.inner_string(key);
        out.push(b':');
        match value {
            Some(value) => out.inner_string(value),
            None => out.raw("null"),
        }
    }
    out.push(b'}');
    Some(())
}

/// Keys and values are quoted as an array's elements are, so with its separators made commas it reads as one.
fn pairs(text: &[u8]) -> Option<Vec<(String, Option<String>)>> {
    let (mut list, mut is_quoted, mut bytes) = (vec![b'{'], false, text.iter().copied());
    while let Some(byte) = bytes.next() {
        is_quoted ^= byte == b'"';
        match byte {
            b'\\' => list.extend([byte, bytes.next()?]),
            b'=' if !is_quoted => list.push(b','),
            b'>' | b' ' if !is_quoted => {}
            _ => list.push(byte),
        }
    }
    list.push(b'}');
    let item = |token| match token {
        Token::Element(bytes) => String::from_utf8(bytes.into_owned()).ok().map(Some),
        Token::Null => Some(None),
        _ => None,
    };
    let tokens = ArrayText::new(&list)?.filter(|token| !matches!(token, Token::Open | Token::Close));
    let items: Vec<_> = tokens.map(item).collect::<Option<_>>()?;
    items.chunks(2).map(|pair| Some((pair[0].clone()?, pair.get(1)?.clone()))).collect()
}
