//! How large a configuration may be. Aliases let a small YAML file stand for a vast one, so they count in full.

use std::cell::Cell;
use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

const LARGEST_MIB: usize = 8;
const LARGEST: usize = LARGEST_MIB << 20;
/// What each key, value and list counts for, beside its text.
const NODE_BYTES: usize = 8;
/// The YAML reader allows 128 levels, but scans the whole file first, in time that grows with the square of its depth.
const MOST_OPEN_BRACKETS: usize = 1000;

/// Stops past the limit, because the path may be a device's, or a mistyped one to a large file.
pub fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Bad YAML passes, for its reader to explain.
pub fn checked_text(bytes: Vec<u8>) -> Result<String, String> {
    if bytes.len() > LARGEST {
        return Err(format!("it is larger than {LARGEST_MIB} MiB. Check its path, or name tables by globs"));
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it in that encoding")?;
    let mut open_brackets = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' if open_brackets == MOST_OPEN_BRACKETS => {
                return Err(format!("its brackets are nested over {MOST_OPEN_BRACKETS} deep. Check its path"));
            }
            b'[' | b'{' => open_brackets += 1,
            b']' | b'}' => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
    }
    let size = Cell::new(0);
    drop(Measure(&size).deserialize(serde_norway::Deserializer::from_str(text.trim_start_matches('\u{feff}'))));
    match size.get() > LARGEST {
        true => Err(format!("with its aliases spelt out, it is larger than {LARGEST_MIB} MiB. Use fewer, or globs")),
        false => Ok(text),
    }
}

/// Walks a document without building it, until it has seen too much.
#[derive(Clone, Copy)]
struct Measure<'a>(&'a Cell<usize>);

impl Measure<'_> {
    fn add<E: Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get() + bytes);
        if self.0.get() > LARGEST { Err(E::custom("too large")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for Measure<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        self.add(NODE_BYTES)?;
        input.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Measure<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("anything")
    }

    pass_over!(visit_unit(), visit_bool(bool), visit_f64(f64));
    pass_over!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    /// A value with a `!tag`.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}
