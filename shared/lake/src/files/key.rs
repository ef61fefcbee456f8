//! Rows' keys as bytes that are equal when the keys are, and that sort numbers by value.
//!
//! The record keeps each base file's bounds in this form, so it must never change.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrowPrimitiveType, RecordBatch};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use tidegate_core::value::{self, ArrayText, Token, to_hex};

use crate::columns::exact_values;
use crate::types::LakeType;

pub(super) const NULL: u8 = 0;
pub(super) const PRESENT: u8 = 1;
pub(super) const END_OF_LIST: u8 = 2;
pub(super) const SIGN: u64 = 1 << 63;
/// The key of one column that is NULL.
pub const NULL_KEY: &[u8] = &[NULL, 0, 0];
const BOUND_BYTES: usize = 40;

#[derive(Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    /// `exact` is the place of `__exact`, whose text stands in for a value that its column cannot hold.
    pub fn of(batch: &RecordBatch, columns: &[usize], exact: usize) -> Self {
        let (schema, exact) = (batch.schema(), batch.column(exact).as_string::<i32>());
        let arrays: Vec<_> = columns.iter().map(|&index| (schema.field(index).name(), batch.column(index))).collect();
        let writers: Vec<_> = arrays
            .iter()
            .map(|(name, array)| (*name, array.data_type(), array.nulls(), writer(array.as_ref())))
            .collect();
        let mut keys =
            Self { bytes: Vec::with_capacity(batch.num_rows() * 9), ends: Vec::with_capacity(batch.num_rows()) };
        for row in 0..batch.num_rows() {
            for (name, kind, nulls, write) in &writers {
                if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                    keys.bytes.push(PRESENT);
                    write(row, &mut keys.bytes);
                } else {
                    let text = exact.is_valid(row).then(|| exact_values(exact.value(row)).remove(*name)).flatten();
                    let text = text.unwrap_or_default();
                    match key_of_times(kind, text.as_bytes()) {
                        Some(key) => keys.bytes.extend(key),
                        None => {
                            keys.bytes.push(NULL);
                            write_bytes(text.as_bytes(), &mut keys.bytes);
                        }
                    }
                }
            }
            keys.ends.push(keys.bytes.len());
        }
        keys
    }

    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    pub fn append(&mut self, more: &Self) {
        self.ends.extend(more.ends.iter().map(|end| self.bytes.len() + end));
        self.bytes.extend_from_slice(&more.bytes);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.ends.len() * size_of::<usize>()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[if index == 0 { 0 } else { self.ends[index - 1] }..self.ends[index]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// For sorted keys: the index of the first of which `is_before` does not hold.
    pub fn partition_point(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) = if is_before(self.get(middle)) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}

type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

fn writer(array: &dyn Array) -> Writer<'_> {
    fn number<T: ArrowPrimitiveType>(array: &dyn Array, bits: fn(T::Native) -> u64) -> Writer<'_> {
        let values = array.as_primitive::<T>().values();
        Box::new(move |row, out| out.extend_from_slice(&bits(values[row]).to_be_bytes()))
    }
    match array.data_type() {
        DataType::Boolean => Box::new(|row, out| out.push(array.as_boolean().value(row).into())),
        DataType::Int32 => number::<Int32Type>(array, |value| i64::from(value) as u64 ^ SIGN),
        DataType::Date32 => number::<Date32Type>(array, |value| i64::from(value) as u64 ^ SIGN),
        DataType::Int64 => number::<Int64Type>(array, |value| value as u64 ^ SIGN),
        DataType::Time64(_) => number::<Time64MicrosecondType>(array, |value| value as u64 ^ SIGN),
        DataType::Timestamp(..) => number::<TimestampMicrosecondType>(array, |value| value as u64 ^ SIGN),
        DataType::Float32 => number::<Float32Type>(array, |value| float_bits(value.into())),
        DataType::Float64 => number::<Float64Type>(array, float_bits),
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            Box::new(|row, out| out.extend_from_slice(&(values[row] ^ i128::MIN).to_be_bytes()))
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            Box::new(|row, out| out.extend_from_slice(values.value(row)))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(|row, out| write_bytes(values.value(row), out))
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let write = writer(lists.values().as_ref());
            Box::new(move |row, out| {
                for element in (lists.value_offsets()[row]..lists.value_offsets()[row + 1]).map(|at| at as usize) {
                    out.push(lists.values().is_valid(element).into());
                    if lists.values().is_valid(element) {
                        write(element, out);
                    }
                }
                out.push(END_OF_LIST);
            })
        }
        _ => {
            let values = array.as_string::<i32>();
            Box::new(|row, out| write_bytes(values.value(row).as_bytes(), out))
        }
    }
}

/// Version 0.1 stored 24:00 in its column. A row has the same key whether it is there or in `__exact`.
fn key_of_times(kind: &DataType, text: &[u8]) -> Option<Vec<u8>> {
    let time = |text: &[u8]| Some([&[PRESENT][..], &(value::time(text)? as u64 ^ SIGN).to_be_bytes()].concat());
    match kind {
        DataType::Time64(_) => time(text),
        DataType::List(element) if matches!(element.data_type(), DataType::Time64(_)) => {
            let parts = ArrayText::new(text).filter(ArrayText::is_plain_list)?.map(|token| match token {
                Token::Open => Some(vec![PRESENT]),
                Token::Element(element) => time(&element),
                Token::Null => Some(vec![NULL]),
                Token::Close => Some(vec![END_OF_LIST]),
                Token::Malformed => None,
            });
            Some(parts.collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

/// What a key starts with if its first column has this value, which is in the form of Iceberg's bounds.
pub fn key_of_bound(kind: &LakeType, bound: &[u8]) -> Option<Vec<u8>> {
    let mut key = vec![PRESENT];
    match kind {
        LakeType::Text | LakeType::Binary => write_bytes(bound, &mut key),
        LakeType::Int | LakeType::Long | LakeType::Date | LakeType::Timestamp | LakeType::TimestampTz => {
            let narrow = bound.try_into().map(|bytes| i32::from_le_bytes(bytes).into());
            let number = narrow.or_else(|_| bound.try_into().map(i64::from_le_bytes)).ok()?;
            key.extend((number as u64 ^ SIGN).to_be_bytes());
        }
        _ => return None,
    }
    Some(key)
}

fn float_bits(value: f64) -> u64 {
    let bits = if value.is_nan() { f64::NAN.to_bits() } else { value.to_bits() };
    if bits & SIGN == 0 { bits ^ SIGN } else { !bits }
}

/// A zero is followed by 1 within the value, and by 0 at its end.
fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    if bytes.contains(&0) {
        out.extend(bytes.iter().flat_map(|&byte| [byte, 1].into_iter().take(if byte == 0 { 2 } else { 1 })));
    } else {
        out.extend_from_slice(bytes);
    }
    out.extend_from_slice(&[0, 0]);
}

/// The starts of a file's least and greatest keys, in hex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds(String, String);

impl Bounds {
    pub fn widen(bounds: &mut Option<Self>, keys: &Keys) {
        let Some((least, greatest)) = keys.iter().min().zip(keys.iter().max()) else { return };
        let (least, greatest) = (to_hex(start(least)), to_hex(start(greatest)));
        *bounds = Some(match bounds.take() {
            Some(Self(low, high)) => Self(low.min(least), high.max(greatest)),
            None => Self(least, greatest),
        });
    }

    /// The indexes of those of `sorted` that the file may hold.
    pub fn within(&self, sorted: &Keys) -> std::ops::Range<usize> {
        self.decoded().map_or(0..sorted.len(), |(low, high)| {
            sorted.partition_point(|key| key < &low[..])..sorted.partition_point(|key| start(key) <= &high[..])
        })
    }

    pub fn decoded(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let (mut low, mut high) = (Vec::new(), Vec::new());
        value::hex(self.0.as_bytes(), &mut low).and(value::hex(self.1.as_bytes(), &mut high)).map(|()| (low, high))
    }
}

fn start(key: &[u8]) -> &[u8] {
    &key[..key.len().min(BOUND_BYTES)]
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{
        ArrayRef, BinaryArray, Float64Array, Int32Array, ListArray, StringArray, Time64MicrosecondArray,
    };

    use super::*;
    use crate::files::display_key;

    #[test]
    fn the_end_of_the_day_has_one_key_in_its_column_and_in_exact() {
        let day = value::MICROS_PER_DAY;
        let lists = [Some(vec![None, Some(day)]), None];
        let columns: [(&str, ArrayRef); 3] = [
            ("t", Arc::new(Time64MicrosecondArray::from(vec![Some(day), None]))),
            ("a", Arc::new(ListArray::from_iter_primitive::<Time64MicrosecondType, _, _>(lists))),
            ("__exact", Arc::new(StringArray::from(vec![None, Some(r#"{"t":"24:00:00","a":"{NULL,24:00:00}"}"#)]))),
        ];
        let keys = Keys::of(&RecordBatch::try_from_iter(columns).unwrap(), &[0, 1], 2);
        assert_eq!(keys.get(0), keys.get(1));
    }

    #[test]
    fn keys_sort_by_value_and_read_back() {
        let columns: [(&str, ArrayRef); 4] = [
            ("n", Arc::new(Int32Array::from(vec![-1, 2, 2, 10]))),
            ("b", Arc::new(BinaryArray::from_vec(vec![b"", b"a", b"a\0", b""]))),
            ("f", Arc::new(Float64Array::from(vec![Some(-1.5), Some(9.0), None, None]))),
            ("__exact", Arc::new(StringArray::from(vec![None, None, None, Some(r#"{"f":"odd"}"#)]))),
        ];
        let keys = Keys::of(&RecordBatch::try_from_iter(columns).unwrap(), &[0, 1, 2], 3);
        assert!(keys.iter().is_sorted());
        assert_eq!(to_hex(keys.get(0)), "017fffffffffffffff010000014007ffffffffffff");
        let kinds = [LakeType::Int, LakeType::Binary, LakeType::Double];
        let shown: Vec<_> = keys.iter().map(|key| display_key(key, &kinds).join(" ")).collect();
        assert_eq!(shown, [r"-1 \x -1.5", r"2 \x61 9", r"2 \x6100 NULL", r"10 \x odd"]);
        assert_eq!(display_key(&keys.get(1)[..11], &kinds), ["2", r"\x61…"]);
    }
}
