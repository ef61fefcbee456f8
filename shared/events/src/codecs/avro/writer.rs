//! Avro's binary encoding, straight from a value's calls. Each call is checked against the shape that is due.

use super::shape::{Kind, Null, Shape};
use crate::connect::{Group, Writer};

static NOTHING: Shape = Shape::NOTHING;

pub struct AvroWriter<'a> {
    pub out: &'a mut Vec<u8>,
    pub expected: &'a Shape,
    /// Whether null was written outside of any group.
    pub wrote_null: bool,
    open: Vec<OpenGroup<'a>>,
    is_exact: bool,
}

struct OpenGroup<'a> {
    kind: &'a Kind,
    count: usize,
    /// Of the byte that is kept for an array's or a map's count.
    start: usize,
}

impl<'a> AvroWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, expected: &'a Shape) -> Self {
        Self { out, expected, wrote_null: false, open: Vec::new(), is_exact: true }
    }

    /// Starts a value that is not null.
    #[inline]
    fn start(&mut self, fits: bool) {
        self.is_exact &= fits;
        self.expected.null.mark_present(self.out);
    }

    #[inline]
    fn sized(&mut self, bytes: &[u8]) {
        long(self.out, bytes.len() as i64);
        self.out.extend_from_slice(bytes);
    }

    /// Puts a count or a length in the byte that was kept for it, and makes room if it needs more.
    #[inline]
    fn fill_in(&mut self, at: usize, number: usize) {
        if number < 64 {
            self.out[at] = number as u8 * 2;
        } else {
            let mut encoded = Vec::new();
            long(&mut encoded, number as i64);
            self.out.splice(at..=at, encoded);
        }
    }

    fn advance(&mut self) {
        let Some(open) = self.open.last_mut() else { return };
        self.expected = match open.kind {
            Kind::Array(part) | Kind::Map(part) => part,
            Kind::Record(fields) => fields.get(open.count).unwrap_or(&NOTHING),
            _ => &NOTHING,
        };
        open.count += 1;
    }
}

/// Zigzag, then seven bits to a byte.
#[inline]
fn long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    if rest < 0x80 {
        return out.push(rest as u8);
    }
    let mut bytes = [0; 10];
    let mut last = 0;
    while rest >= 0x80 {
        bytes[last] = rest as u8 | 0x80;
        rest >>= 7;
        last += 1;
    }
    bytes[last] = rest as u8;
    // Copying a known length takes no call.
    let end = out.len() + last + 1;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

impl Writer for AvroWriter<'_> {
    #[inline]
    fn null(&mut self) {
        self.wrote_null = self.open.is_empty();
        match self.expected.null {
            Null::First => self.out.push(0),
            Null::Second => self.out.push(2),
            Null::Outside => {}
            Null::Forbidden => self.is_exact = false,
        }
    }

    #[inline]
    fn boolean(&mut self, value: bool) {
        self.start(matches!(self.expected.kind, Kind::Boolean));
        self.out.push(value.into());
    }

    #[inline]
    fn integer(&mut self, value: impl Into<i128>) {
        let narrow = i64::try_from(value.into()).ok();
        let fits =
            |value| matches!(self.expected.kind, Kind::Integer { least, most } if (least..=most).contains(&value));
        self.start(narrow.is_some_and(fits));
        long(self.out, narrow.unwrap_or_default());
    }

    fn float(&mut self, value: f32) {
        self.start(matches!(self.expected.kind, Kind::Float));
        self.out.extend_from_slice(&value.to_le_bytes());
    }

    fn double(&mut self, value: f64) {
        self.start(matches!(self.expected.kind, Kind::Double));
        self.out.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn string(&mut self, text: &str) {
        self.start(matches!(self.expected.kind, Kind::String));
        self.sized(text.as_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.start(matches!(self.expected.kind, Kind::Bytes | Kind::RawBytes));
        match self.expected.kind {
            Kind::RawBytes => self.out.extend_from_slice(bytes),
            _ => self.sized(bytes),
        }
    }

    #[inline]
    fn plain_string(&mut self, compose: impl FnOnce(&mut Vec<u8>)) {
        self.start(matches!(self.expected.kind, Kind::String));
        let at = self.out.len();
        self.out.push(0);
        compose(self.out);
        self.fill_in(at, self.out.len() - at - 1);
    }

    fn open(&mut self, group: Group) {
        let kind = &self.expected.kind;
        self.start(matches!(
            (group, kind),
            (Group::Struct | Group::Pair, Kind::Record(_))
                | (Group::Array, Kind::Array(_))
                | (Group::Map, Kind::Map(_))
        ));
        self.open.push(OpenGroup { kind, count: 0, start: self.out.len() });
        if matches!(kind, Kind::Array(_) | Kind::Map(_)) {
            self.out.push(0);
        }
    }

    fn member(&mut self, name: &str) -> &mut Self {
        if self.open.last().is_some_and(|open| matches!(open.kind, Kind::Map(_))) {
            self.sized(name.as_bytes());
        }
        self.item()
    }

    fn item(&mut self) -> &mut Self {
        self.advance();
        self
    }

    /// As Java writes them, an array and a map are one block, which an empty one ends.
    fn close(&mut self, _: Group) {
        let Some(OpenGroup { kind, count, start }) = self.open.pop() else { return };
        match kind {
            Kind::Record(fields) => self.is_exact &= count == fields.len(),
            Kind::Array(_) | Kind::Map(_) if count > 0 => {
                self.fill_in(start, count);
                self.out.push(0);
            }
            _ => {}
        }
    }

    #[inline]
    fn is_exact(&self) -> bool {
        self.is_exact
    }
}
