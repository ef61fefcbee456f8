//! One of Debezium's masks, hashes or truncations, on one column.

use tidegate_core::{Column, ColumnType};

use crate::connect::{Constant, Schema, Writer};
use crate::properties::Mapping;

pub struct Mapped {
    mapping: Mapping,
    /// Of a `varchar(n)` or a `char(n)`.
    declared_length: Option<usize>,
    /// Debezium masks and hashes nothing else.
    pub is_text: bool,
    /// A decimal is bytes too, and must stay whole.
    cuts_bytes: bool,
}

impl Mapped {
    pub fn new(mapping: Mapping, column: &Column) -> Self {
        let is_text = matches!(column.kind, ColumnType::Text | ColumnType::Enum(_));
        let length = column.type_name.strip_suffix(')').and_then(|name| name.rsplit_once('(')?.1.parse().ok());
        Self {
            mapping,
            declared_length: length.filter(|_| is_text),
            is_text,
            cuts_bytes: column.kind == ColumnType::Bytes,
        }
    }

    pub fn hides(&self) -> bool {
        !matches!(self.mapping, Mapping::Truncate(_))
    }

    pub fn schema(&self, schema: Schema) -> Schema {
        match self.mapping {
            Mapping::Truncate(length) if self.declared_length.is_some_and(|declared| declared <= length) => schema,
            Mapping::Truncate(length) => schema.with_parameter("truncateLength", length),
            _ => schema.with_parameter("masked", true),
        }
    }

    /// The placeholder of a value that was not sent stays as it is, or consumers would take it for a new value.
    pub fn write(&self, out: &mut impl Writer, value: &Constant, is_placeholder: bool) {
        match (&self.mapping, value.as_str(), value.as_bytes()) {
            (Mapping::Mask(mask), ..) if self.is_text => out.string(mask),
            _ if is_placeholder => value.write(out),
            (Mapping::Hash(hasher), Some(text), _) if self.is_text => {
                out.string(start_of(&hasher.hash(text), self.declared_length.unwrap_or(usize::MAX)));
            }
            (Mapping::Truncate(length), Some(text), _) => out.string(start_of(text, *length)),
            (Mapping::Truncate(length), _, Some(bytes)) if self.cuts_bytes => {
                out.bytes(&bytes[..bytes.len().min(*length)])
            }
            _ => value.write(out),
        }
    }
}

/// Its first UTF-16 units, without half a character.
fn start_of(text: &str, units: usize) -> &str {
    let mut used = 0;
    let end = text.char_indices().find(|(_, character)| {
        used += character.len_utf16();
        used > units
    });
    &text[..end.map_or(text.len(), |(at, _)| at)]
}
