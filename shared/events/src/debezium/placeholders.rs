//! What stands for a TOASTed value that the server did not send.
//!
//! Debezium has a form for some types. For the rest it writes null, which a sink would store over the real value.
//! Those get the placeholder's text, which no number or structure can be taken for. Where a schema forbids text, they
//! get its bytes in the column's own form.

use md5::Digest;

use super::converter::{Converter, binary};
use super::times::Unit;
use super::{pgvector, postgis};
use crate::json::{build, quoted};
use crate::properties::{BinaryMode, DecimalMode};

pub struct Placeholder<'a> {
    pub bytes: &'a [u8],
    pub has_schema: bool,
}

impl Placeholder<'_> {
    /// As JSON.
    pub fn for_column(&self, converter: &Converter) -> String {
        let text = quoted(&String::from_utf8_lossy(self.bytes));
        let base64 = build(|out| binary(out, self.bytes, BinaryMode::Bytes));
        match converter {
            Converter::Bytes(BinaryMode::Bytes) | Converter::Bits => base64,
            Converter::Hstore { as_map: true } => format!("{{{text}:{text}}}"),
            Converter::Hstore { as_map: false } => quoted(&format!("{{{text}:{text}}}")),
            Converter::Array(element) => self.for_array(element),
            Converter::Shapes => self.for_array(&Converter::Shape),
            _ if !self.has_schema => text,
            Converter::Decimal { mode: DecimalMode::Precise, scale: None } => {
                format!("{{\"scale\":0,\"value\":{base64}}}")
            }
            Converter::Decimal { mode: DecimalMode::Precise, .. }
            | Converter::Money { mode: DecimalMode::Precise, .. } => base64,
            // One number has no room for the bytes. A value that needs TOAST has hundreds of digits, and is never this.
            Converter::Decimal { mode: DecimalMode::Double, .. } => "-1.7976931348623157E308".to_owned(),
            Converter::Point => format!("{{\"x\":0.0,\"y\":0.0,\"wkb\":{base64},\"srid\":null}}"),
            Converter::Shape => build(|out| postgis::write(out, self.bytes, None)),
            Converter::Vector(number) => self.for_array(number),
            // No real vector has 0 dimensions.
            Converter::SparseVector => {
                build(|out| pgvector::write_sparse(out, 0, (1..).zip(self.bytes.iter().map(|&byte| byte.into()))))
            }
            _ => text,
        }
    }

    fn for_array(&self, element: &Converter) -> String {
        let bytes = self.bytes.iter().copied();
        let items: Vec<String> = match element {
            // Java's bytes are signed.
            Converter::Integer | Converter::Date { as_text: false } => {
                bytes.map(|byte| (byte as i8).to_string()).collect()
            }
            Converter::Uuid => {
                let name_based = uuid::Builder::from_md5_bytes(md5::Md5::digest(self.bytes).into()).into_uuid();
                vec![quoted(&name_based.to_string())]
            }
            _ if !self.has_schema => vec![self.for_column(element)],
            Converter::Time(unit) | Converter::Timestamp(unit) if *unit != Unit::Iso => {
                bytes.map(|byte| byte.to_string()).collect()
            }
            Converter::Interval { as_text: false } => bytes.map(|byte| byte.to_string()).collect(),
            Converter::Float
            | Converter::Double
            | Converter::Decimal { mode: DecimalMode::Double, .. }
            | Converter::Money { mode: DecimalMode::Double, .. } => bytes.map(|byte| format!("{byte}.0")).collect(),
            Converter::Bool | Converter::OneBit => {
                bytes.flat_map(|byte| (0..8).rev().map(move |bit| (byte >> bit & 1 == 1).to_string())).collect()
            }
            _ => vec![self.for_column(element)],
        };
        format!("[{}]", items.join(","))
    }
}
