//! From a type's id and modifier to what its text means.

use std::collections::HashMap;

use serde::Deserialize;
use tidegate_core::ColumnType;
use tokio_postgres::types::{Kind, Type};

use crate::connection::Sql;
use crate::error::PostgresResult;

/// Types that are not built in. Every table brings a row type and its array, so only needed ones are read.
const QUERY: &str = "
    SELECT t.oid::int8, t.typname AS name, t.typbasetype::int8 AS base, t.typtypmod AS modifier,
           (SELECT proname FROM pg_proc WHERE oid = t.typinput) AS parser,
           CASE WHEN t.typinput = 'array_in'::regproc THEN t.typelem::int8 END AS element,
           e.typdelim IS NOT DISTINCT FROM ',' AS has_commas,
           CASE WHEN t.typtype = 'e' THEN
             ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) END AS labels
    FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem
    WHERE t.oid >= 10000 AND (t.typtype <> 'c' AND e.typtype IS DISTINCT FROM 'c' OR t.oid = ANY ($1))";

#[derive(Debug, Deserialize)]
struct Custom {
    oid: u32,
    name: String,
    /// Of a domain; otherwise 0.
    base: u32,
    modifier: i32,
    /// The function that reads its text. Anyone may name a type `vector`, so this is what tells an extension's.
    parser: String,
    element: Option<u32>,
    /// Between its elements.
    has_commas: bool,
    labels: Option<Vec<String>>,
}

#[derive(Debug, Default)]
pub struct Types(HashMap<u32, Custom>);

impl Types {
    /// Asks the server only if one of `needed` is not built in.
    pub async fn read(sql: &Sql, mut needed: Vec<u32>) -> PostgresResult<Self> {
        needed.retain(|&oid| Type::from_oid(oid).is_none());
        if needed.is_empty() {
            return Ok(Self::default());
        }
        let found: Vec<Custom> = sql.rows(QUERY, &[(&needed, Type::OID_ARRAY)], "reading the catalog's types").await?;
        Ok(Self(found.into_iter().map(|custom| (custom.oid, custom)).collect()))
    }

    pub fn resolve(&self, oid: u32, modifier: i32) -> ColumnType {
        match (Type::from_oid(oid), self.0.get(&oid)) {
            (Some(known), _) => built_in(&known, modifier),
            (_, Some(domain)) if domain.base != 0 => self.resolve(domain.base, domain.modifier),
            (_, Some(Custom { element: Some(element), has_commas, .. })) => match self.resolve(*element, modifier) {
                shape @ (ColumnType::Geometry | ColumnType::Geography) => ColumnType::Shapes(Box::new(shape)),
                _ if !has_commas => ColumnType::Text,
                // An array of a domain over an array nests as quoted text.
                ColumnType::Array(_) => ColumnType::Array(Box::new(ColumnType::Text)),
                element => ColumnType::Array(Box::new(element)),
            },
            (_, Some(Custom { labels: Some(labels), .. })) => ColumnType::Enum(labels.clone()),
            (_, Some(custom)) => of_extension(&custom.parser),
            (None, None) => ColumnType::Text,
        }
    }

    /// For a column that the catalog no longer has.
    pub fn name(&self, oid: u32) -> String {
        let built_in = Type::from_oid(oid).map(|known| known.name().to_owned());
        built_in.or_else(|| Some(self.0.get(&oid)?.name.clone())).unwrap_or_else(|| "unknown".to_owned())
    }
}

fn of_extension(parser: &str) -> ColumnType {
    match parser {
        "hstore_in" => ColumnType::Hstore,
        "geometry_in" => ColumnType::Geometry,
        "geography_in" => ColumnType::Geography,
        "vector_in" => ColumnType::Vector,
        "halfvec_in" => ColumnType::HalfVector,
        "sparsevec_in" => ColumnType::SparseVector,
        _ => ColumnType::Text,
    }
}

fn built_in(known: &Type, modifier: i32) -> ColumnType {
    let precision = u8::try_from(modifier).unwrap_or(6);
    match *known {
        Type::BOOL => ColumnType::Bool,
        Type::INT2 => ColumnType::Int16,
        Type::INT4 => ColumnType::Int32,
        Type::INT8 | Type::OID => ColumnType::Int64,
        Type::FLOAT4 => ColumnType::Float32,
        Type::FLOAT8 => ColumnType::Float64,
        Type::NUMERIC if modifier < 4 => ColumnType::Numeric,
        // The scale is a signed 11-bit number.
        Type::NUMERIC => {
            ColumnType::Decimal { precision: ((modifier - 4) >> 16) as u16, scale: ((modifier - 4) as i16) << 5 >> 5 }
        }
        Type::MONEY => ColumnType::Money,
        Type::BYTEA => ColumnType::Bytes,
        Type::UUID => ColumnType::Uuid,
        Type::JSON | Type::JSONB => ColumnType::Json,
        Type::XML => ColumnType::Xml,
        Type::BIT | Type::VARBIT => ColumnType::Bits { length: u32::try_from(modifier).ok() },
        Type::DATE => ColumnType::Date,
        Type::TIME => ColumnType::Time { precision },
        Type::TIMETZ => ColumnType::TimeTz,
        Type::TIMESTAMP => ColumnType::Timestamp { precision },
        Type::TIMESTAMPTZ => ColumnType::TimestampTz { precision },
        Type::INTERVAL => ColumnType::Interval,
        Type::POINT => ColumnType::Point,
        // These have elements, but separate them with something other than a comma.
        Type::BOX_ARRAY | Type::INT2_VECTOR | Type::OID_VECTOR => ColumnType::Text,
        _ => match known.kind() {
            Kind::Array(element) => ColumnType::Array(Box::new(built_in(element, modifier))),
            _ => ColumnType::Text,
        },
    }
}
