//! Decimals and bit strings in Debezium's forms.

use num_bigint::{BigInt, Sign};
use tidegate_core::value::{self, Decimal, Number};

use crate::connect::{Group, Writer};
use crate::properties::DecimalMode;

/// `scale` is the column's, if it has one.
pub fn decimal(out: &mut impl Writer, text: &[u8], mode: DecimalMode, scale: Option<i16>) -> Option<()> {
    match (mode, Number::parse(text)?) {
        (DecimalMode::Double, _) => out.double(value::float(text)?),
        (DecimalMode::String, Number::NaN) => out.string("NAN"),
        (DecimalMode::String, Number::Infinity) => out.string("POSITIVE_INFINITY"),
        (DecimalMode::String, Number::NegativeInfinity) => out.string("NEGATIVE_INFINITY"),
        (DecimalMode::Precise, Number::Finite(decimal)) => match scale {
            Some(scale) => unscaled(out, &decimal, scale.into())?,
            None => {
                let scale = decimal.fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
                with_scale(out, scale as i32, |out| unscaled(out, &decimal, scale as i32))?;
            }
        },
        // In the precise mode Debezium writes null for NaN and the infinities, and they could not be told from it.
        _ => out.string(std::str::from_utf8(text).ok()?),
    }
    Some(())
}

/// A decimal of a column that has no scale.
pub fn with_scale<W: Writer, T>(out: &mut W, scale: i32, write_unscaled: impl FnOnce(&mut W) -> T) -> T {
    out.group(Group::Struct, |out| {
        out.member("scale").integer(scale);
        write_unscaled(out.member("value"))
    })
}

/// The value times 10 to the `scale`, in the fewest bytes of big-endian two's complement.
fn unscaled(out: &mut impl Writer, decimal: &Decimal<'_>, scale: i32) -> Option<()> {
    if let Some(value) = usize::try_from(scale).ok().and_then(|scale| decimal.unscaled(scale)) {
        let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
        out.bytes(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
        return Some(());
    }
    let mut digits = [decimal.whole, decimal.fraction].concat();
    let length = usize::try_from(decimal.whole.len() as i32 + scale).unwrap_or(0);
    if digits.iter().skip(length).any(|&digit| digit != b'0') {
        return None;
    }
    digits.resize(length, b'0');
    digits.iter_mut().for_each(|digit| *digit -= b'0');
    let value = BigInt::from_radix_be(if decimal.negative { Sign::Minus } else { Sign::Plus }, &digits, 10)?;
    out.bytes(&value.to_signed_bytes_be());
    Some(())
}

/// The source prints the stored integer as `-$1,234.56`, whatever its currency, so `digits` places the point anew.
pub fn money(out: &mut impl Writer, text: &[u8], mode: DecimalMode, digits: usize) -> Option<()> {
    let mut plain: Vec<_> =
        text.iter().copied().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').collect();
    plain.splice(0..0, std::iter::repeat_n(b'0', (digits + 1).saturating_sub(plain.len())));
    if digits > 0 {
        plain.insert(plain.len() - digits, b'.');
    }
    if text.starts_with(b"-") {
        plain.insert(0, b'-');
    }
    decimal(out, &plain, mode, Some(digits as i16))
}

/// The number that the bits spell, little-endian, without its leading zeros.
pub fn bits(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    let significant = &text[text.iter().position(|&bit| bit != b'0').unwrap_or(text.len())..];
    let byte = |bits: &[u8]| u8::from_str_radix(std::str::from_utf8(bits).ok()?, 2).ok();
    out.bytes(&significant.rchunks(8).map(byte).collect::<Option<Vec<_>>>()?);
    Some(())
}
