//! From a value's text straight into an Arrow builder. Snapshot and stream both come through here.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, PrimitiveBuilder, StringBuilder,
};
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, ListArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, FieldRef};
use tidegate_core::ColumnType;
use tidegate_core::value::{self, ArrayText, Dialect, Extended, MICROS_PER_DAY, Number, Token};

/// Why a value was not appended.
#[derive(Debug, PartialEq, Eq)]
pub enum Misfit {
    /// A legal value that the type cannot hold.
    Special,
    Malformed,
}

pub enum ColumnBuilder {
    Bool(BooleanBuilder),
    Int(PrimitiveBuilder<Int32Type>),
    Long(PrimitiveBuilder<Int64Type>),
    Float(PrimitiveBuilder<Float32Type>),
    Double(PrimitiveBuilder<Float64Type>),
    Decimal { values: PrimitiveBuilder<Decimal128Type>, scale: usize, bound: u128 },
    Date(PrimitiveBuilder<Date32Type>),
    Time(PrimitiveBuilder<Time64MicrosecondType>),
    Timestamp(PrimitiveBuilder<TimestampMicrosecondType>),
    Uuid(FixedSizeBinaryBuilder),
    Binary { values: BinaryBuilder, scratch: Vec<u8> },
    Text(StringBuilder),
    Bson { values: StringBuilder, scratch: Vec<u8>, is_id: bool },
    List(Box<ListBuilder>),
}

pub struct ListBuilder {
    element: FieldRef,
    elements: ColumnBuilder,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

/// Runs the same code on whichever Arrow builder a scalar column has.
macro_rules! with_scalar {
    ($column:expr, $values:ident => $scalar:expr, $list:ident => $nested:expr) => {
        match $column {
            ColumnBuilder::Bool($values) => $scalar,
            ColumnBuilder::Int($values) => $scalar,
            ColumnBuilder::Long($values) => $scalar,
            ColumnBuilder::Float($values) => $scalar,
            ColumnBuilder::Double($values) => $scalar,
            ColumnBuilder::Decimal { values: $values, .. } => $scalar,
            ColumnBuilder::Date($values) => $scalar,
            ColumnBuilder::Time($values) => $scalar,
            ColumnBuilder::Timestamp($values) => $scalar,
            ColumnBuilder::Uuid($values) => $scalar,
            ColumnBuilder::Binary { values: $values, .. } => $scalar,
            ColumnBuilder::Text($values) => $scalar,
            ColumnBuilder::Bson { values: $values, .. } => $scalar,
            ColumnBuilder::List($list) => $nested,
        }
    };
}

impl ColumnBuilder {
    pub fn for_source(source: &ColumnType, data_type: &DataType) -> Self {
        match source {
            ColumnType::BsonId | ColumnType::BsonDocument => Self::Bson {
                values: StringBuilder::with_capacity(0, 0),
                scratch: Vec::new(),
                is_id: *source == ColumnType::BsonId,
            },
            _ => Self::new(data_type),
        }
    }

    /// Allocates nothing yet, because hundreds of tables may each get a single row.
    pub fn new(data_type: &DataType) -> Self {
        fn primitive<T: ArrowPrimitiveType>(data_type: &DataType) -> PrimitiveBuilder<T> {
            PrimitiveBuilder::with_capacity(0).with_data_type(data_type.clone())
        }
        match data_type {
            DataType::Boolean => Self::Bool(BooleanBuilder::with_capacity(0)),
            DataType::Int32 => Self::Int(primitive(data_type)),
            DataType::Int64 => Self::Long(primitive(data_type)),
            DataType::Float32 => Self::Float(primitive(data_type)),
            DataType::Float64 => Self::Double(primitive(data_type)),
            &DataType::Decimal128(precision, scale) => Self::Decimal {
                values: primitive(data_type),
                scale: scale as usize,
                bound: 10u128.pow(precision.into()),
            },
            DataType::Date32 => Self::Date(primitive(data_type)),
            DataType::Time64(_) => Self::Time(primitive(data_type)),
            DataType::Timestamp(..) => Self::Timestamp(primitive(data_type)),
            DataType::FixedSizeBinary(_) => Self::Uuid(FixedSizeBinaryBuilder::with_capacity(0, 16)),
            DataType::Binary => Self::Binary { values: BinaryBuilder::with_capacity(0, 0), scratch: Vec::new() },
            DataType::List(element) => Self::List(Box::new(ListBuilder {
                element: element.clone(),
                elements: Self::new(element.data_type()),
                offsets: vec![0],
                nulls: NullBufferBuilder::new(0),
            })),
            _ => Self::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    /// After a misfit, the caller appends a null in the value's place.
    #[inline]
    pub fn append(&mut self, text: &[u8]) -> Result<(), Misfit> {
        use Misfit::{Malformed, Special};
        match self {
            Self::Bool(values) => values.append_value(value::boolean(text).ok_or(Malformed)?),
            Self::Int(values) => {
                values.append_value(value::integer(text).and_then(|v| v.try_into().ok()).ok_or(Malformed)?)
            }
            Self::Long(values) => values.append_value(value::integer(text).ok_or(Malformed)?),
            Self::Float(values) => values.append_value(value::float(text).ok_or(Malformed)?),
            Self::Double(values) => values.append_value(value::float(text).ok_or(Malformed)?),
            Self::Decimal { values, scale, bound } => {
                let Number::Finite(decimal) = Number::parse(text).ok_or(Malformed)? else { return Err(Special) };
                values.append_value(decimal.unscaled(*scale).filter(|v| v.unsigned_abs() < *bound).ok_or(Special)?);
            }
            // The infinities are the ends of the range, so they compare rightly, and DuckDB shows them as infinite.
            Self::Date(values) => values.append_value(match value::date(text).ok_or(Malformed)? {
                Extended::Finite(days) => days,
                Extended::Infinity => i32::MAX,
                Extended::NegativeInfinity => -i32::MAX,
            }),
            Self::Timestamp(values) => values.append_value(match value::timestamp(text).ok_or(Malformed)? {
                Extended::Finite(micros) => i64::try_from(micros).ok().filter(|&v| v != i64::MAX).ok_or(Special)?,
                Extended::Infinity => i64::MAX,
                Extended::NegativeInfinity => -i64::MAX,
            }),
            // Parquet's and Iceberg's day ends before 24:00, which readers fail on or take for 00:00.
            Self::Time(values) => match value::time(text).ok_or(Malformed)? {
                MICROS_PER_DAY => return Err(Special),
                micros => values.append_value(micros),
            },
            Self::Uuid(values) => values.append_value(value::uuid(text).ok_or(Malformed)?).map_err(|_| Malformed)?,
            Self::Binary { values, scratch } => {
                scratch.clear();
                value::bytes(text, scratch).ok_or(Malformed)?;
                values.append_value(scratch);
            }
            Self::Text(values) => values.append_value(std::str::from_utf8(text).map_err(|_| Malformed)?),
            Self::Bson { values, scratch, is_id } => {
                scratch.clear();
                let written = if *is_id {
                    Dialect::RELAXED.write_id(scratch, text)
                } else {
                    Dialect::CANONICAL.write_document(scratch, text)
                };
                values.append_value(written.and_then(|()| std::str::from_utf8(scratch).ok()).ok_or(Malformed)?);
            }
            Self::List(list) => list.append(text)?,
        }
        Ok(())
    }

    pub fn append_null(&mut self) {
        with_scalar!(self, values => values.append_null(), list => list.close(false));
    }

    fn len(&self) -> usize {
        with_scalar!(self, values => values.len(), list => list.nulls.len())
    }

    pub fn finish(self) -> ArrayRef {
        let mut column = self;
        with_scalar!(&mut column, values => ArrayBuilder::finish(values), list => list.finish())
    }
}

impl ListBuilder {
    fn append(&mut self, text: &[u8]) -> Result<(), Misfit> {
        let tokens = ArrayText::new(text).ok_or(Misfit::Malformed)?;
        if !tokens.is_plain_list() {
            return Err(Misfit::Special);
        }
        for token in tokens {
            match token {
                Token::Open | Token::Close => {}
                Token::Null => self.elements.append_null(),
                // Elements before a misfit stay behind, hidden under the null that takes the list's place.
                Token::Element(element) => self.elements.append(&element)?,
                Token::Malformed => return Err(Misfit::Malformed),
            }
        }
        self.close(true);
        Ok(())
    }

    fn close(&mut self, is_present: bool) {
        self.offsets.push(self.elements.len() as i32);
        self.nulls.append(is_present);
    }

    fn finish(&mut self) -> ArrayRef {
        let elements = std::mem::replace(&mut self.elements, ColumnBuilder::new(self.element.data_type())).finish();
        let offsets = OffsetBuffer::new(std::mem::take(&mut self.offsets).into());
        Arc::new(ListArray::new(self.element.clone(), offsets, elements, self.nulls.finish()))
    }
}
