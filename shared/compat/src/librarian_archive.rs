//! Parquet files whose columns the user declares, as in Librarian's `archiver snapshot`.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use tidegate_core::value::{self, Extended, Number};
use tidegate_core::{Result, Row, fault};
use tidegate_lake::extension::LakeError;

const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct DeclaredColumn(Arc<Type>);

impl DeclaredColumn {
    /// Takes Parquet's names for the types, in any case. The error says what is wrong with them.
    pub fn new(
        name: &str,
        physical: &str,
        converted: Option<&str>,
        is_optional: bool,
        (precision, scale): (Option<i32>, i32),
    ) -> Result<Self, String> {
        use ConvertedType as C;
        let (physical, digits) = match physical.to_uppercase().as_str() {
            "BOOLEAN" => (Physical::BOOLEAN, 0),
            "INT32" => (Physical::INT32, 9),
            "INT64" => (Physical::INT64, 18),
            "FLOAT" => (Physical::FLOAT, 0),
            "DOUBLE" => (Physical::DOUBLE, 0),
            "BYTE_ARRAY" => (Physical::BYTE_ARRAY, 0),
            _ => {
                return Err(format!(
                    "type `{physical}` is none of BOOLEAN, INT32, INT64, FLOAT, DOUBLE and BYTE_ARRAY"
                ));
            }
        };
        let known =
            [C::UTF8, C::DATE, C::DECIMAL, C::TIME_MILLIS, C::TIME_MICROS, C::TIMESTAMP_MILLIS, C::TIMESTAMP_MICROS];
        let converted = converted.map_or(Ok(C::NONE), |text| {
            let found = known.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(text));
            found.ok_or_else(|| {
                format!("converted_type `{text}` is none of {}", known.map(|it| it.to_string()).join(", "))
            })
        })?;
        let repetition = if is_optional { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        let mut column =
            Type::primitive_type_builder(name, physical).with_converted_type(converted).with_repetition(repetition);
        if converted == C::DECIMAL {
            if digits == 0 {
                return Err("a DECIMAL needs the type INT32 or INT64".to_owned());
            }
            column = column.with_precision(precision.unwrap_or(digits).min(digits)).with_scale(scale);
        }
        column.build().map(|column| Self(Arc::new(column))).map_err(|cause| cause.to_string())
    }

    /// `None` if it cannot hold the value exactly. Milliseconds drop what is finer, as they are declared to.
    fn integer(&self, text: &[u8]) -> Option<i64> {
        let instant = || match value::timestamp(text)? {
            Extended::Finite(micros) => i64::try_from(micros).ok(),
            _ => None,
        };
        match self.0.get_basic_info().converted_type() {
            ConvertedType::DATE => match value::date(text)? {
                Extended::Finite(days) => Some(days.into()),
                _ => None,
            },
            ConvertedType::DECIMAL => {
                let Number::Finite(decimal) = Number::parse(text)? else { return None };
                let unscaled = decimal.unscaled(usize::try_from(self.0.get_scale()).ok()?)?;
                let limit = 10_u128.checked_pow(u32::try_from(self.0.get_precision()).ok()?)?;
                i64::try_from(unscaled).ok().filter(|_| unscaled.unsigned_abs() < limit)
            }
            ConvertedType::TIME_MILLIS => Some(value::time(text)? / 1000),
            // Librarian is also given timestamps under this name.
            ConvertedType::TIME_MICROS => value::time(text).or_else(instant),
            ConvertedType::TIMESTAMP_MILLIS => Some(instant()?.div_euclid(1000)),
            ConvertedType::TIMESTAMP_MICROS => instant(),
            _ => value::integer(text),
        }
    }
}

/// One file after another, each in memory until it is finished.
pub struct ArchiveWriter {
    columns: Vec<DeclaredColumn>,
    file: Option<SerializedFileWriter<Vec<u8>>>,
    rows: Vec<Row>,
    bytes: usize,
    rows_written: u64,
}

impl ArchiveWriter {
    pub fn new(columns: Vec<DeclaredColumn>) -> Self {
        Self { columns, file: None, rows: Vec::new(), bytes: 0, rows_written: 0 }
    }

    /// Its cells go to the columns by position.
    pub fn push(&mut self, row: Row) -> Result<()> {
        self.bytes += row.size();
        self.rows.push(row);
        if self.bytes >= ROW_GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    /// `None` if no row has come since the last file.
    pub fn finish_file(&mut self) -> Result<Option<Bytes>> {
        if !self.rows.is_empty() {
            self.write_group()?;
        }
        Ok(self.file.take().map(|file| file.into_inner().map(Bytes::from)).transpose().map_err(LakeError::encoding)?)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut file = self.file.take().map_or_else(|| self.new_file(), Ok).map_err(LakeError::encoding)?;
        let mut group = file.next_row_group().map_err(LakeError::encoding)?;
        for (index, column) in self.columns.iter().enumerate() {
            let Some(mut out) = group.next_column().map_err(LakeError::encoding)? else { break };
            match column.0.get_physical_type() {
                Physical::BOOLEAN => self.write_column::<BoolType>(&mut out, index, value::boolean),
                Physical::INT32 => {
                    self.write_column::<Int32Type>(&mut out, index, |text| column.integer(text)?.try_into().ok())
                }
                Physical::INT64 => self.write_column::<Int64Type>(&mut out, index, |text| column.integer(text)),
                Physical::FLOAT => self.write_column::<FloatType>(&mut out, index, value::float),
                Physical::DOUBLE => self.write_column::<DoubleType>(&mut out, index, value::float),
                _ => self.write_column::<ByteArrayType>(&mut out, index, |text| Some(ByteArray::from(text.to_vec()))),
            }?;
            out.close().map_err(LakeError::encoding)?;
        }
        group.close().map_err(LakeError::encoding)?;
        self.rows_written += std::mem::take(&mut self.rows).len() as u64;
        self.file = Some(file);
        self.bytes = 0;
        Ok(())
    }

    fn new_file(&self) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
        let fields = self.columns.iter().map(|column| column.0.clone()).collect();
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))
    }

    fn write_column<T: DataType>(
        &self,
        out: &mut SerializedColumnWriter<'_>,
        index: usize,
        convert: impl Fn(&[u8]) -> Option<T::T>,
    ) -> Result<()> {
        let column = &self.columns[index].0;
        let mut values = Vec::new();
        let mut levels = Vec::new();
        for (row, number) in self.rows.iter().zip(self.rows_written + 1..) {
            let misfit = |found: &str| {
                let info = column.get_basic_info();
                let physical = column.get_physical_type();
                let converted = match info.converted_type() {
                    ConvertedType::NONE => String::new(),
                    ConvertedType::DECIMAL => format!(" DECIMAL({},{})", column.get_precision(), column.get_scale()),
                    other => format!(" {other}"),
                };
                let declared = format!("{} {physical}{converted}", info.repetition());
                let name = column.name();
                fault!(
                    "librarian.value_misfit",
                    Stop,
                    "row {number} holds {found} for the column \"{name}\", which is declared as {declared}",
                    "Change that declaration, or the query"
                )
            };
            let text = row.cell(index).value();
            levels.push(i16::from(text.is_some()));
            match text {
                Some(text) => values.push(convert(text).ok_or_else(|| misfit("a value that does not fit"))?),
                None if column.is_optional() => {}
                None => return Err(misfit("NULL")),
            }
        }
        let levels = column.is_optional().then_some(&levels[..]);
        out.typed::<T>().write_batch(&values, levels, None).map_err(LakeError::encoding)?;
        Ok(())
    }
}
