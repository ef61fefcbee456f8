//! A data file's statistics by field id, from its Parquet footer, with bounds in Iceberg's binary form.

use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics as Chunk;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub sizes: Vec<(i32, i64)>,
    pub values: Vec<(i32, i64)>,
    pub nulls: Vec<(i32, i64)>,
    pub nans: Vec<(i32, i64)>,
    pub lower: Vec<(i32, Vec<u8>)>,
    pub upper: Vec<(i32, Vec<u8>)>,
}

/// A column has only one of these kinds, so they compare as its values do.
#[derive(PartialEq, PartialOrd)]
enum Bound {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i128),
    Bytes(Vec<u8>),
}

impl Statistics {
    /// Whether the column is known to have only NULLs.
    pub fn is_all_null(&self, id: i32) -> bool {
        of_field(&self.nulls, id).is_some_and(|nulls| of_field(&self.values, id) == Some(nulls))
    }

    /// The column's least and greatest values, if it is known to have no NULL.
    pub fn bounds_of_all_rows(&self, id: i32) -> Option<(&Vec<u8>, &Vec<u8>)> {
        of_field(&self.lower, id).zip(of_field(&self.upper, id)).filter(|_| of_field(&self.nulls, id) == Some(&0))
    }

    pub fn of(footer: &ParquetMetaData) -> Self {
        let mut found = Self::default();
        for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let Some(id) = Some(column.self_type().get_basic_info()).filter(|info| info.has_id()).map(|info| info.id())
            else {
                continue;
            };
            let chunks = || footer.row_groups().iter().map(|group| group.column(leaf));
            found.sizes.push((id, chunks().map(|chunk| chunk.compressed_size()).sum()));
            // Iceberg prunes by nothing inside a list.
            if column.max_rep_level() > 0 {
                continue;
            }
            found.values.push((id, chunks().map(|chunk| chunk.num_values()).sum()));
            found.nulls.extend(chunks().map(nulls).sum::<Option<i64>>().map(|count| (id, count)));
            if matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE) {
                found.nans.extend(chunks().map(nans).sum::<Option<i64>>().map(|count| (id, count)));
            }

            let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
            let with_values =
                chunks().filter(|chunk| nulls(chunk).unwrap_or(0) + nans(chunk).unwrap_or(0) < chunk.num_values());
            let all = with_values.map(|chunk| bounds(chunk.statistics()?, is_decimal)).collect::<Option<Vec<_>>>();
            let widest = all.into_iter().flatten().reduce(|(low, high), (other_low, other_high)| {
                (
                    if other_low.precedes(&low) { other_low } else { low },
                    if high.precedes(&other_high) { other_high } else { high },
                )
            });
            if let Some((low, high)) = widest {
                found.lower.push((id, low.encode()));
                found.upper.push((id, high.encode()));
            }
        }
        found
    }
}

fn of_field<T>(pairs: &[(i32, T)], id: i32) -> Option<&T> {
    pairs.iter().find(|(other, _)| *other == id).map(|(_, value)| value)
}

fn nulls(chunk: &ColumnChunkMetaData) -> Option<i64> {
    Some(chunk.statistics()?.null_count_opt()? as i64)
}

fn nans(chunk: &ColumnChunkMetaData) -> Option<i64> {
    let is_all_null = nulls(chunk) == Some(chunk.num_values());
    if is_all_null { Some(0) } else { Some(chunk.statistics()?.nan_count_opt()? as i64) }
}

fn bounds(chunk: &Chunk, is_decimal: bool) -> Option<(Bound, Bound)> {
    macro_rules! both {
        ($statistics:expr, $bound:expr) => {
            $statistics.min_opt().map($bound).zip($statistics.max_opt().map($bound))
        };
    }
    let big_endian = |bytes: &[u8]| {
        let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
        bytes.iter().fold(sign, |value: i128, byte| value << 8 | i128::from(*byte))
    };
    let pair = match chunk {
        Chunk::Int32(chunk) if is_decimal => both!(chunk, |value| Bound::Decimal((*value).into())),
        Chunk::Int64(chunk) if is_decimal => both!(chunk, |value| Bound::Decimal((*value).into())),
        Chunk::FixedLenByteArray(chunk) if is_decimal => both!(chunk, |value| Bound::Decimal(big_endian(value.data()))),
        Chunk::Boolean(chunk) => both!(chunk, |value| Bound::Bytes(vec![(*value).into()])),
        Chunk::Int32(chunk) => both!(chunk, |value| Bound::Int(*value)),
        Chunk::Int64(chunk) => both!(chunk, |value| Bound::Long(*value)),
        Chunk::Float(chunk) => both!(chunk, |value| Bound::Float(*value)),
        Chunk::Double(chunk) => both!(chunk, |value| Bound::Double(*value)),
        Chunk::ByteArray(chunk) => both!(chunk, |value| Bound::Bytes(value.data().to_vec())),
        // Iceberg's Java readers compare UUIDs as signed numbers and the others as bytes, so bounds would hide rows.
        Chunk::FixedLenByteArray(_) | Chunk::Int96(_) => None,
    };
    // A NaN is no bound.
    pair.filter(|(low, high)| low <= high)
}

impl Bound {
    /// To Iceberg, -0 is less than 0.
    fn precedes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(value), Self::Float(other)) => value.total_cmp(other).is_lt(),
            (Self::Double(value), Self::Double(other)) => value.total_cmp(other).is_lt(),
            _ => self < other,
        }
    }

    fn encode(self) -> Vec<u8> {
        match self {
            Self::Int(value) => value.to_le_bytes().into(),
            Self::Long(value) => value.to_le_bytes().into(),
            Self::Float(value) => value.to_le_bytes().into(),
            Self::Double(value) => value.to_le_bytes().into(),
            Self::Decimal(value) => {
                let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
                value.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            Self::Bytes(bytes) => bytes,
        }
    }
}
