//! A line of `COPY`'s text format.

use tidegate_core::{Cell, Row, RowWriter};

#[derive(Default)]
pub struct CopyText {
    writer: RowWriter,
    unescaped: Vec<u8>,
}

impl CopyText {
    /// `None` unless the line has `width` fields.
    pub fn row(&mut self, line: &[u8], width: usize) -> Option<Row> {
        let line = line.strip_suffix(b"\n")?;
        self.writer.reserve(line.len() + 5 * width);
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        let (mut start, mut count) = (0, 0);
        for end in memchr::memchr_iter(b'\t', line).chain((width > 0).then_some(line.len())) {
            let field = &line[start..end];
            self.writer.push(match field {
                _ if !has_escapes => Cell::Value(field),
                b"\\N" => Cell::Null,
                _ => Cell::Value(unescape(field, &mut self.unescaped)),
            });
            (start, count) = (end + 1, count + 1);
        }
        Some(self.writer.finish()).filter(|_| count == width)
    }
}

/// The server writes only these escapes, never octal or hex ones.
fn unescape<'a>(mut field: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    while let Some(at) = memchr::memchr(b'\\', field).filter(|at| at + 1 < field.len()) {
        out.extend_from_slice(&field[..at]);
        out.push(match field[at + 1] {
            b'b' => 8,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 11,
            b'f' => 12,
            b'r' => b'\r',
            other => other,
        });
        field = &field[at + 2..];
    }
    if out.is_empty() {
        return field;
    }
    out.extend_from_slice(field);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_escapes_stay_apart() {
        let row = CopyText::default().row(b"\\N\t\t\\\\N\ta\\tb\\n\n", 4).unwrap();
        assert_eq!(row, Row::from_iter([Cell::Null, Cell::Value(b""), Cell::Value(b"\\N"), Cell::Value(b"a\tb\n")]));
        assert_eq!(CopyText::default().row(b"a\tb\n", 3), None);
        assert_eq!(CopyText::default().row(b"\n", 0), Some(Row::from_iter([])));
    }
}
