//! A time that an event gives in three units. Its digits are worked out once for all three.

use crate::connect::Writer;

#[derive(Clone, Copy)]
pub struct Moment {
    /// Since 1970.
    pub micros: i64,
    /// Those of `micros`, then zeros.
    digits: [u8; 24],
    length: usize,
}

impl Moment {
    #[inline]
    pub fn new(micros: i64) -> Self {
        let mut buffer = itoa::Buffer::new();
        let text = buffer.format(micros).as_bytes();
        let mut digits = [b'0'; 24];
        digits[..text.len()].copy_from_slice(text);
        Self { micros, digits, length: text.len() }
    }

    #[inline]
    pub fn write_millis(&self, out: &mut impl Writer) {
        match self.micros.div_euclid(1000) {
            millis @ 1.. => out.digits(millis, &self.digits[..self.length - 3]),
            millis => out.integer(millis),
        }
    }

    #[inline]
    pub fn write_micros(&self, out: &mut impl Writer) {
        out.digits(self.micros, &self.digits[..self.length]);
    }

    #[inline]
    pub fn write_nanos(&self, out: &mut impl Writer) {
        match self.micros.checked_mul(1000) {
            Some(nanos @ 1..) => out.digits(nanos, &self.digits[..self.length + 3]),
            _ => out.integer(i128::from(self.micros) * 1000),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codecs::json::JsonWriter;

    #[test]
    fn the_shared_digits_are_right_in_every_unit() {
        for micros in [i64::MIN, -1500, -1, 0, 999, 1000, 1_700_000_000_123_456, i64::MAX] {
            let moment = Moment::new(micros);
            let mut json = b"[".to_vec();
            let mut out = JsonWriter(&mut json);
            moment.write_millis(out.item());
            moment.write_micros(out.item());
            moment.write_nanos(out.item());
            let expected = format!("[{},{micros},{}", micros.div_euclid(1000), i128::from(micros) * 1000);
            assert_eq!(String::from_utf8(json).unwrap(), expected);
        }
    }
}
