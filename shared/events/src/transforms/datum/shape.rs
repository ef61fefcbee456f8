//! The one schema that holds several values, such as an array's, and how each is written to fit it.

use std::collections::HashMap;

use super::{Datum, Origin};
use crate::connect::{Constant, Group, Schema, Type, Writer};

/// A double holds every integer up to this.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

/// Each struct of an array gets a null for every field that only the others have. This bounds what that adds.
const MOST_FIELDS_PER_GIVEN: usize = 32;
const FIELDS_ALWAYS_ALLOWED: usize = 1024;

pub fn timestamp_schema() -> Schema {
    Type::Int64.required().named("org.apache.kafka.connect.data.Timestamp", 1)
}

/// Debezium builds a BSON struct's name from its parent's even where that has none.
pub(super) fn inner_name(parent: Option<&str>, field: &str, origin: Origin) -> String {
    match (parent, origin) {
        (Some(parent), _) => format!("{parent}.{field}"),
        (None, Origin::Bson) => format!("null.{field}"),
        (None, Origin::Json) => field.to_owned(),
    }
}

/// Null fits any schema, and integers fit wider numbers. The error says where the values differ otherwise.
pub(super) fn of(values: &[&Datum], name: Option<&str>, origin: Origin) -> Result<Schema, String> {
    let values: Vec<_> = values.iter().copied().filter(|value| !matches!(value, Datum::Null)).collect();
    let all = |fits: fn(&Datum) -> bool| values.iter().all(|value| fits(value));
    let kind = match values.first() {
        None if origin == Origin::Json => Type::Bytes,
        None => Type::String,
        _ if all(|value| matches!(value, Datum::String(_))) => Type::String,
        _ if all(|value| matches!(value, Datum::Int32(_))) => Type::Int32,
        _ if all(|value| matches!(value, Datum::Int32(_) | Datum::Int64(_))) => Type::Int64,
        _ if all(fits_a_double) => Type::Float64,
        _ if all(|value| matches!(value, Datum::Json(_))) => return Ok(Schema::json_text().optional(true)),
        _ if all(|value| matches!(value, Datum::Boolean(_))) => Type::Boolean,
        _ if all(|value| matches!(value, Datum::Bytes(_))) => Type::Bytes,
        _ if all(|value| matches!(value, Datum::Timestamp(_))) => return Ok(timestamp_schema().optional(true)),
        _ if all(|value| matches!(value, Datum::Regex(..))) => {
            let parts = [("regex", Type::String.optional()), ("options", Type::String.optional())];
            return Ok(Type::structure(parts).optional().named("io.debezium.mongodb.regex", None));
        }
        _ if all(|value| matches!(value, Datum::Array(_))) => {
            let items = values.iter().flat_map(|value| if let Datum::Array(items) = value { &items[..] } else { &[] });
            Type::array(of(&items.collect::<Vec<_>>(), name, origin)?)
        }
        _ if all(|value| matches!(value, Datum::Struct(_))) => return of_structs(&values, name, origin),
        _ => {
            let way_out = if origin == Origin::Bson { ", which only array.encoding=document can describe" } else { "" };
            return Err(format!(
                "the array at `{:.300}` holds values of several types{way_out}",
                name.unwrap_or_default()
            ));
        }
    };
    Ok(kind.optional())
}

fn fits_a_double(value: &Datum) -> bool {
    match value {
        Datum::Int64(integer) => integer.unsigned_abs() <= EXACT_IN_DOUBLE,
        other => matches!(other, Datum::Int32(_) | Datum::Double(_)),
    }
}

/// It has every field that any of them has, in the order in which they first appear.
fn of_structs(structs: &[&Datum], name: Option<&str>, origin: Origin) -> Result<Schema, String> {
    let mut columns = Vec::<(&str, Vec<&Datum>)>::new();
    let mut indexes = HashMap::new();
    let members = structs.iter().flat_map(|value| if let Datum::Struct(fields) = value { &fields[..] } else { &[] });
    for (field, value) in members {
        let index = *indexes.entry(field).or_insert(columns.len());
        if index == columns.len() {
            columns.push((field, Vec::new()));
        }
        columns[index].1.push(value);
    }
    let given: usize = columns.iter().map(|(_, values)| values.len()).sum();
    if structs.len().saturating_mul(columns.len()) > MOST_FIELDS_PER_GIVEN * given + FIELDS_ALWAYS_ALLOWED {
        return Err(format!(
            "the objects at `{:.300}` have too few fields in common to share a schema",
            name.unwrap_or_default()
        ));
    }
    let field = |(field, values): &(&str, Vec<&Datum>)| {
        Ok(((*field).to_owned(), of(values, Some(&inner_name(name, field, origin)), origin)?))
    };
    let is_named = origin == Origin::Json || !columns.is_empty();
    let schema = Type::Struct(columns.iter().map(field).collect::<Result<_, String>>()?).optional();
    Ok(Schema { name: name.filter(|_| is_named).map(str::to_owned), ..schema })
}

/// `schema` must have been made from `value`, among others.
pub(super) fn write(out: &mut Constant, value: &Datum, schema: &Schema) {
    match (value, &schema.kind) {
        (Datum::Int32(integer), Type::Float64) => out.double((*integer).into()),
        (Datum::Int64(integer), Type::Float64) => out.double(*integer as f64),
        (Datum::Boolean(value), _) => out.boolean(*value),
        (Datum::Int32(integer), _) => out.integer(*integer),
        (Datum::Int64(integer) | Datum::Timestamp(integer), _) => out.integer(*integer),
        (Datum::Double(value), _) => out.double(*value),
        (Datum::String(text), _) => out.string(text),
        (Datum::Json(text), _) => out.embed_json(text),
        (Datum::Bytes(bytes), _) => out.bytes(bytes),
        (Datum::Regex(pattern, options), _) => out.group(Group::Struct, |out| {
            out.member("regex").string(pattern);
            out.member("options").string(options);
        }),
        (Datum::Array(items), Type::Array(schema)) => out.array(items, |out, item| write(out, item, schema)),
        (Datum::Struct(members), Type::Struct(fields)) => out.group(Group::Struct, |out| {
            let members: HashMap<_, _> = members.iter().map(|(name, value)| (name, value)).collect();
            for (name, schema) in fields {
                write(out.member(name), members.get(name).unwrap_or(&&Datum::Null), schema);
            }
        }),
        (Datum::Null | Datum::NoItems | Datum::Array(_) | Datum::Struct(_), _) => out.null(),
    }
}
