//! A row, kept as the bytes that carried it.
//!
//! The layout is pgoutput's, so that a streamed row is a slice of the read buffer: per cell `n`, `u`, or `t` with a
//! big-endian 32-bit length and the value in Postgres's text form.

use bytes::{BufMut, Bytes, BytesMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that the update did not touch and the server did not send.
    Unchanged,
    Value(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn value(self) -> Option<&'a [u8]> {
        if let Self::Value(bytes) = self { Some(bytes) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row(Bytes);

impl Row {
    /// Takes `count` cells off the front of `input`, or nothing if they are malformed.
    pub fn split_from(input: &mut Bytes, count: usize) -> Option<Self> {
        let mut rest = &input[..];
        for _ in 0..count {
            next_cell(&mut rest)?;
        }
        let length = input.len() - rest.len();
        Some(Self(input.split_to(length)))
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || next_cell(&mut rest))
    }

    pub fn cell(&self, index: usize) -> Cell<'_> {
        self.cells().nth(index).unwrap_or(Cell::Null)
    }

    pub fn has_unchanged(&self) -> bool {
        self.cells().any(|cell| cell == Cell::Unchanged)
    }

    /// This row with each unchanged cell replaced by the value that `other` has for it, if any.
    pub fn filled_from(&self, other: &Row) -> Row {
        let mut writer = RowWriter::default();
        for (own, other) in self.cells().zip(other.cells()) {
            writer.push(if own == Cell::Unchanged && matches!(other, Cell::Value(_)) { other } else { own });
        }
        writer.finish()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

#[inline]
fn next_cell<'a>(rest: &mut &'a [u8]) -> Option<Cell<'a>> {
    let (tag, tail) = rest.split_first()?;
    let (cell, tail) = match tag {
        b't' => {
            let (length, tail) = tail.split_first_chunk()?;
            let (value, tail) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            (Cell::Value(value), tail)
        }
        b'n' => (Cell::Null, tail),
        b'u' => (Cell::Unchanged, tail),
        _ => return None,
    };
    *rest = tail;
    Some(cell)
}

/// Builds rows one after another in a shared buffer.
#[derive(Default)]
pub struct RowWriter(BytesMut);

impl RowWriter {
    /// Makes room for many rows at once, when the next `needed` bytes would not fit.
    pub fn reserve(&mut self, needed: usize) {
        if self.0.capacity() - self.0.len() < needed {
            self.0.reserve(needed.max(256 << 10));
        }
    }

    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        match cell {
            Cell::Null => self.0.put_u8(b'n'),
            Cell::Unchanged => self.0.put_u8(b'u'),
            Cell::Value(value) => {
                let [a, b, c, d] = (value.len() as u32).to_be_bytes();
                self.0.extend_from_slice(&[b't', a, b, c, d]);
                self.0.extend_from_slice(value);
            }
        }
    }

    pub fn finish(&mut self) -> Row {
        Row(self.0.split().freeze())
    }
}

impl<'a> FromIterator<Cell<'a>> for Row {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(cells: I) -> Self {
        let mut writer = RowWriter::default();
        cells.into_iter().for_each(|cell| writer.push(cell));
        writer.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unchanged_cell_is_never_filled_with_null() {
        let new = Row::from_iter([Cell::Unchanged, Cell::Unchanged, Cell::Null]);
        let old = Row::from_iter([Cell::Value(b"big"), Cell::Null, Cell::Value(b"old")]);
        assert_eq!(new.filled_from(&old), Row::from_iter([Cell::Value(b"big"), Cell::Unchanged, Cell::Null]));
    }

    #[test]
    fn a_length_beyond_the_message_is_refused() {
        assert_eq!(Row::split_from(&mut Bytes::from_static(b"t\xff\xff\xff\xffab"), 1), None);
        assert_eq!(Row::split_from(&mut Bytes::from_static(b"n"), 2), None);
    }
}
