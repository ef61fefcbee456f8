//! What stands for a TOASTed value that the server did not send.
//!
//! Debezium has a form for some types. For the rest it writes null, which a sink would store over the real value.
//! Those get the placeholder's text, which no number or structure can be taken for. Where a schema forbids text, they
//! get its bytes in the column's own form.

use md5::Digest;

use super::converter::Converter;
use super::times::Unit;
use super::{numbers, pgvector, postgis};
use crate::connect::{Group, Writer};
use crate::json::quoted;
use crate::properties::{BinaryMode, DecimalMode};

pub struct Placeholder<'a> {
    pub bytes: &'a [u8],
    pub has_schema: bool,
}

impl Placeholder<'_> {
    pub fn write(&self, out: &mut impl Writer, converter: &Converter) {
        let text = String::from_utf8_lossy(self.bytes);
        match converter {
            Converter::Bytes(BinaryMode::Bytes) | Converter::Bits => out.bytes(self.bytes),
            Converter::Hstore { as_map: true } => out.group(Group::Map, |out| out.member(&text).string(&text)),
            Converter::Hstore { as_map: false } => out.string(&format!("{{{0}:{0}}}", quoted(&text))),
            Converter::Array(element) => self.write_array(out, element),
            Converter::Shapes => self.write_array(out, &Converter::Shape),
            _ if !self.has_schema => out.string(&text),
            Converter::Decimal { mode: DecimalMode::Precise, scale: None } => {
                numbers::with_scale(out, 0, |out| out.bytes(self.bytes));
            }
            Converter::Decimal { mode: DecimalMode::Precise, .. }
            | Converter::Money { mode: DecimalMode::Precise, .. } => out.bytes(self.bytes),
            // One number has no room for the bytes. A value that needs TOAST has hundreds of digits, and is never this.
            Converter::Decimal { mode: DecimalMode::Double, .. } => out.double(f64::MIN),
            Converter::Point => postgis::write_point(out, 0.0, 0.0, self.bytes),
            Converter::Shape => postgis::write_shape(out, self.bytes, None),
            Converter::Vector(number) => self.write_array(out, number),
            // No real vector has 0 dimensions.
            Converter::SparseVector => {
                pgvector::write_sparse(out, 0, (1..).zip(self.bytes.iter().map(|&byte| byte.into())));
            }
            _ => out.string(&text),
        }
    }

    fn write_array<W: Writer>(&self, out: &mut W, element: &Converter) {
        let bytes = self.bytes.iter().copied();
        match element {
            // Java's bytes are signed.
            Converter::Integer | Converter::Date { as_text: false } => {
                out.array(bytes, |out, byte| out.integer(byte as i8));
            }
            Converter::Uuid => {
                let name_based = uuid::Builder::from_md5_bytes(md5::Md5::digest(self.bytes).into()).into_uuid();
                out.array([name_based.to_string().as_str()], W::string);
            }
            _ if !self.has_schema => out.array([element], |out, element| self.write(out, element)),
            Converter::Time(unit) | Converter::Timestamp(unit) if *unit != Unit::Iso => out.array(bytes, W::integer),
            Converter::Interval { as_text: false } => out.array(bytes, W::integer),
            Converter::Float => out.array(bytes.map(f32::from), W::float),
            Converter::Double
            | Converter::Decimal { mode: DecimalMode::Double, .. }
            | Converter::Money { mode: DecimalMode::Double, .. } => out.array(bytes.map(f64::from), W::double),
            Converter::Bool | Converter::OneBit => {
                out.array(bytes.flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1 == 1)), W::boolean);
            }
            _ => out.array([element], |out, element| self.write(out, element)),
        }
    }
}
