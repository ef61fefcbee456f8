//! Times and UUIDs as text, for Athena, which documents neither type. A time always has six decimals.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Time64MicrosecondType;
use arrow_array::{ArrayRef, ListArray, StringArray};
use arrow_schema::{ArrowError, DataType};
use tidegate_core::value::{self, ArrayText, Token};

use crate::columns::{Columns, LakeColumn};
use crate::types::LakeType;

pub fn columns(columns: &Columns) -> Columns {
    let plain = |column: &LakeColumn| {
        let kind = match &column.kind {
            LakeType::Time | LakeType::Uuid => LakeType::Text,
            LakeType::List(element) if matches!(**element, LakeType::Time | LakeType::Uuid) => {
                LakeType::List(LakeType::Text.into())
            }
            other => other.clone(),
        };
        let has_times = *column.kind.element() == LakeType::Time;
        let initial = column.initial.as_ref().map(|text| if has_times { with_decimals(text) } else { text.clone() });
        LakeColumn { kind, initial, ..column.clone() }
    };
    Columns { all: columns.all.iter().map(plain).collect(), key: columns.key.clone() }
}

/// For Postgres's text of a time, or of a list of them.
fn with_decimals(text: &str) -> String {
    let one = |text: &[u8]| time_text(value::time(text).unwrap_or_default());
    let Some(tokens) = ArrayText::new(text.as_bytes()).filter(|_| text.starts_with('{')) else {
        return one(text.as_bytes());
    };
    let items = tokens.filter_map(|token| match token {
        Token::Element(item) => Some(one(&item)),
        Token::Null => Some("NULL".to_owned()),
        _ => None,
    });
    format!("{{{}}}", items.collect::<Vec<_>>().join(","))
}

pub fn time_text(micros: i64) -> String {
    let seconds = micros / 1_000_000;
    format!("{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000)
}

pub fn becomes_text(found: &DataType, wanted: &DataType) -> bool {
    match (found, wanted) {
        (DataType::List(found), DataType::List(wanted)) => becomes_text(found.data_type(), wanted.data_type()),
        _ => matches!((found, wanted), (DataType::Time64(_) | DataType::FixedSizeBinary(16), DataType::Utf8)),
    }
}

pub fn to_text_where_wanted(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    if !becomes_text(array.data_type(), wanted) {
        return Ok(array.clone());
    }
    if let DataType::List(element) = wanted {
        let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
        let texts = to_text_where_wanted(&values, element.data_type())?;
        return Ok(Arc::new(ListArray::try_new(element.clone(), offsets, texts, nulls)?));
    }
    let uuid_text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
    let texts: StringArray = match array.as_primitive_opt::<Time64MicrosecondType>() {
        Some(times) => times.iter().map(|time| time.map(time_text)).collect(),
        None => array.as_fixed_size_binary().iter().map(uuid_text).collect(),
    };
    Ok(Arc::new(texts))
}
