//! Brings a file's rows to the columns that its table has now: by field id, so a rename keeps its values and a new
//! column of an old name does not get them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StringArray, UInt32Array, make_array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use arrow_select::take::take;
use parquet::arrow::ProjectionMask;
use parquet::schema::types::SchemaDescriptor;

use super::column::ColumnBuilder;
use super::{end_of_day, plain};
use crate::columns::{FileColumn, LakeColumn, arrow_schema, exact_values};
use crate::types::LakeType;

/// Whether every engine can be given this value as a constant.
pub fn can_be_filled(kind: &LakeType, text: &str) -> bool {
    let is_time =
        matches!(kind.element(), LakeType::Date | LakeType::Time | LakeType::Timestamp | LakeType::TimestampTz);
    let has_long_year =
        || text.split(|c: char| !c.is_ascii_digit() && c != '.').any(|part| part.len() > 4 && !part.contains('.'));
    let is_exotic = is_time && (["infinity", "BC"].iter().any(|word| text.contains(word)) || has_long_year());
    !is_exotic && single(kind.field("", 0).data_type(), text).is_some()
}

fn single(data_type: &DataType, text: &str) -> Option<ArrayRef> {
    let mut builder = ColumnBuilder::new(data_type);
    builder.append(text.as_bytes()).ok().map(|()| builder.finish())
}

enum Origin {
    Named(String),
    Constant(ArrayRef),
    Null,
}

pub struct Conform {
    schema: SchemaRef,
    origins: Vec<Origin>,
    /// Where each of the file's columns goes, by its name there.
    pub places: HashMap<String, usize>,
    exact: usize,
}

impl Conform {
    /// To `wanted`, then `__exact`, then `own`.
    pub fn new(file: &[FileColumn], wanted: &[LakeColumn], own: &[FileColumn]) -> Self {
        let schema = arrow_schema(&wanted.iter().map(LakeColumn::in_file).collect::<Vec<_>>(), own);
        let origin = |(column, field): (&LakeColumn, &Arc<arrow_schema::Field>)| {
            let constant = || single(field.data_type(), column.initial.as_ref()?).map(Origin::Constant);
            let named = column.find_in(file).map(|other| Origin::Named(other.name.clone()));
            named.or_else(constant).unwrap_or(Origin::Null)
        };
        let mut origins: Vec<_> = wanted.iter().zip(schema.fields()).map(origin).collect();
        let named = |(place, origin): (usize, &Origin)| {
            if let Origin::Named(name) = origin { Some((name.clone(), place)) } else { None }
        };
        let places = origins.iter().enumerate().filter_map(named).collect();
        origins.extend([FileColumn::exact()].iter().chain(own).map(|column| Origin::Named(column.name.clone())));
        Self { schema, origins, places, exact: wanted.len() }
    }

    /// The file's columns that it needs.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.origins
            .iter()
            .filter_map(|origin| if let Origin::Named(name) = origin { Some(name.as_str()) } else { None })
    }

    pub fn projection(&self, file: &SchemaDescriptor) -> ProjectionMask {
        let (roots, names) = (file.root_schema().get_fields().iter().enumerate(), self.names().collect::<Vec<_>>());
        ProjectionMask::roots(file, roots.filter(|(_, field)| names.contains(&field.name())).map(|(index, _)| index))
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let column = |(origin, field): (&Origin, &Arc<arrow_schema::Field>)| match origin {
            Origin::Named(name) => {
                let missing = || ArrowError::SchemaError(format!("it has no column {name}"));
                let found = batch.column_by_name(name).ok_or_else(missing)?;
                if plain::becomes_text(found.data_type(), field.data_type()) {
                    Ok(found.clone())
                } else {
                    relabel(found, field.data_type())
                }
            }
            Origin::Constant(value) => take(value, &UInt32Array::from_value(0, batch.num_rows()), None),
            Origin::Null => Ok(new_null_array(field.data_type(), batch.num_rows())),
        };
        let mut columns = self.origins.iter().zip(self.schema.fields()).map(column).collect::<Result<Vec<_>, _>>()?;
        let exact = columns[self.exact].as_string::<i32>();
        if exact.null_count() < exact.len() {
            columns[self.exact] = Arc::new(exact.iter().map(|json| self.rename(json?)).collect::<StringArray>());
        }
        for place in 0..self.exact {
            let (name, exact) = (self.schema.field(place).name(), columns[self.exact].as_string());
            if let Some([column, exact]) = end_of_day::move_to_exact(name, &columns[place], exact)? {
                columns[place] = column;
                columns[self.exact] = exact;
            }
        }
        for (column, field) in columns.iter_mut().zip(self.schema.fields()) {
            *column = plain::to_text_where_wanted(column, field.data_type())?;
        }
        RecordBatch::try_new(self.schema.clone(), columns)
    }

    fn rename(&self, json: &str) -> Option<String> {
        let renamed = |(name, text)| Some((self.schema.field(*self.places.get(&name)?).name(), text));
        let values: BTreeMap<_, String> = exact_values(json).into_iter().filter_map(renamed).collect();
        serde_json::to_string(&values).ok().filter(|_| !values.is_empty())
    }
}

/// The same values under a wider type, or one that differs only in a time zone or an element's id.
fn relabel(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let is_alike = match (array.data_type(), wanted) {
        (found, _) if found == wanted => return Ok(array.clone()),
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            return Ok(Arc::new(ListArray::try_new(
                element.clone(),
                offsets,
                relabel(&values, element.data_type())?,
                nulls,
            )?));
        }
        (DataType::Decimal128(_, found), DataType::Decimal128(_, scale)) if found == scale => true,
        (DataType::Timestamp(found, _), DataType::Timestamp(unit, _)) => found == unit,
        (DataType::Int32 | DataType::Int64 | DataType::Float32 | DataType::Decimal128(..), _) => {
            return cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() });
        }
        _ => false,
    };
    match is_alike {
        true => Ok(make_array(array.to_data().into_builder().data_type(wanted.clone()).build()?)),
        false => Err(ArrowError::SchemaError(format!("a column of {wanted} holds {}", array.data_type()))),
    }
}
