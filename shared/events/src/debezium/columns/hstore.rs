//! An hstore as a map, or as the JSON of one. In that string, consumers would see any other order of keys.

use tidegate_core::value::{ArrayText, Token};

use crate::connect::{Group, Writer};
use crate::json::JsonBuffer;

type Pairs = Vec<(String, Option<String>)>;

pub fn map(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    let pairs = in_javas_order(pairs(text)?);
    out.spelt_in_json(
        |json| {
            spell(json, &pairs);
            Some(())
        },
        |out| {
            out.open(Group::Map);
            pairs.iter().for_each(|(key, value)| out.member(key).string_or_null(value.as_deref()));
            out.close(Group::Map);
            Some(())
        },
    )
}

pub fn json_text(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    let mut json = Vec::new();
    spell(&mut json, &in_javas_order(pairs(text)?));
    out.string(std::str::from_utf8(&json).ok()?);
    Some(())
}

/// That of a `HashMap`.
fn in_javas_order(mut pairs: Pairs) -> Pairs {
    let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    pairs.sort_by_cached_key(|(key, _)| {
        let hash = key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ hash >> 16) % buckets
    });
    pairs
}

fn spell(json: &mut Vec<u8>, pairs: &Pairs) {
    json.push(b'{');
    for (index, (key, value)) in pairs.iter().enumerate() {
        json.raw(if index == 0 { "" } else { "," });
        json.inner_string(key);
        json.push(b':');
        match value {
            Some(value) => json.inner_string(value),
            None => json.raw("null"),
        }
    }
    json.push(b'}');
}

/// Of `"a"=>"1", "b"=>NULL`.
///
/// Keys and values are quoted as an array's elements are, so with its separators made commas it reads as one.
fn pairs(text: &[u8]) -> Option<Pairs> {
    let mut list = vec![b'{'];
    let mut is_quoted = false;
    let mut bytes = text.iter().copied();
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
