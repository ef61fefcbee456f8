//! What the engines spell differently. Names and values are always quoted, so they stay text.

use tidegate_core::stored::digest;
use tidegate_core::value::{self, ArrayText, Token};

use crate::columns::FileColumn;
use crate::types::LakeType;

/// Trino's array constructor takes at most 254 items.
const LONGEST_ARRAY: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    DuckDb,
    /// And Athena.
    Trino,
    Spark,
}

/// How an engine comes by a part's values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    Parquet,
    Iceberg,
    /// Through a catalog's table, where a time is a number and a UUID is bytes.
    Hive,
    /// The same, with timestamps as numbers too.
    HiveMicros,
}

impl Dialect {
    pub(super) fn identifier(self, name: &str) -> String {
        let quote = if self == Self::Spark { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub(super) fn text(self, text: &str) -> String {
        match self {
            // Spark would put a setting's value in the place of `${name}`.
            Self::Spark => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace("${", "$' '{")),
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// The aggregate that gives the value of the row with the greatest other value, even if it is NULL.
    pub(super) fn last_by(self) -> &'static str {
        if self == Self::DuckDb { "arg_max_null" } else { "max_by" }
    }

    /// Several values as one, or the only one.
    pub(super) fn row(self, values: &[String]) -> String {
        let numbered = values.iter().enumerate();
        match (values, self) {
            ([only], _) => only.clone(),
            // Before `IN`, it would take a bare row for a list of columns.
            (_, Self::Trino) => format!("ARRAY[ROW({})]", values.join(", ")),
            (_, Self::DuckDb) => {
                format!("{{{}}}", numbered.map(|(at, it)| format!("'k{at}': {it}")).collect::<Vec<_>>().join(", "))
            }
            (_, Self::Spark) => format!(
                "named_struct({})",
                numbered.map(|(at, it)| format!("'k{at}', {it}")).collect::<Vec<_>>().join(", ")
            ),
        }
    }

    pub(super) fn is_unchanged(self, column: &str) -> String {
        let contains = if self == Self::Trino { "contains" } else { "array_contains" };
        format!("{contains}({}, {})", self.identifier("__unchanged"), self.text(column))
    }

    /// The text that a row's `__exact` has for a column, whose name holds nothing that a JSON path would escape.
    pub(super) fn exact_text(self, column: &str) -> String {
        let (function, path) = match self {
            Self::DuckDb => ("json_extract_string", format!("$.\"{column}\"")),
            Self::Trino => ("json_extract_scalar", format!("$[\"{column}\"]")),
            Self::Spark => ("get_json_object", format!("$['{column}']")),
        };
        format!("{function}({}, {})", self.identifier(&FileColumn::exact().name), self.text(&path))
    }

    /// The JSON text of an object of those `members` that are not NULL, or NULL if all are.
    pub(super) fn json_object(self, members: &[(&str, String)]) -> String {
        let names: Vec<_> = members.iter().map(|(name, _)| self.text(name)).collect();
        let values: Vec<_> = members.iter().map(|(_, value)| value.clone()).collect();
        let array = |items: &[String]| match self {
            Self::Spark => format!("array({})", items.join(", ")),
            _ => {
                let pieces = items.chunks(LONGEST_ARRAY).map(|piece| format!("ARRAY[{}]", piece.join(", ")));
                pieces.collect::<Vec<_>>().join(" || ")
            }
        };
        let arrays = format!("{}, {}", array(&names), array(&values));
        let object = match self {
            Self::DuckDb => format!("CAST(json_merge_patch('{{}}', to_json(map({arrays}))) AS varchar)"),
            Self::Trino => format!("json_format(CAST(map_filter(map({arrays}), (k, v) -> v IS NOT NULL) AS json))"),
            Self::Spark => format!("to_json(map_filter(map_from_arrays({arrays}), (k, v) -> v IS NOT NULL))"),
        };
        format!("CASE WHEN coalesce({}, NULL) IS NOT NULL THEN {object} END", values.join(", "))
    }

    /// 24:00, if the engine's times can hold it.
    pub(super) fn end_of_day(self) -> Option<String> {
        (self != Self::Trino).then(|| self.constant(&LakeType::Time, Some("24:00:00")))
    }

    /// What to select from, and a statement that must come first, if any. `paths` are in one folder.
    ///
    /// Both engines take a path for a glob, so the root's characters are escaped.
    pub(super) fn files(self, root: &str, paths: &[&str], columns: &[FileColumn]) -> (String, Option<String>) {
        let escaped = |special: &str, escape: fn(char) -> String| -> String {
            root.chars().map(|c| if special.contains(c) { escape(c) } else { c.to_string() }).collect()
        };
        if self != Self::Spark {
            let root = if root.contains("://") { root.to_owned() } else { escaped("*?[", |c| format!("[{c}]")) };
            let files: Vec<_> = paths.iter().map(|path| self.text(&format!("{root}/{path}"))).collect();
            return (format!("read_parquet([{}], hive_partitioning = false)", files.join(", ")), None);
        }
        let (folder, _) = paths.first().and_then(|path| path.rsplit_once('/')).unwrap_or_default();
        let names: Vec<_> = paths.iter().map(|path| &path[folder.len() + 1..]).collect();
        let glob = format!("{}/{folder}/{{{}}}", escaped("*?[]{}\\", |c| format!("\\{c}")), names.join(","));
        if !columns.iter().any(|column| matches!(column.kind.element(), LakeType::Uuid | LakeType::Time)) {
            return (format!("parquet.{}", self.identifier(&glob)), None);
        }
        // Spark reads those two only when it is told to take them as bytes and as numbers.
        let declared =
            columns.iter().map(|column| format!("{} {}", self.identifier(&column.name), self.type_name(&column.kind)));
        let (view, declared) =
            (format!("tidegate_{:.12}", digest(glob.as_bytes())), declared.collect::<Vec<_>>().join(", "));
        let create = format!(
            "CREATE OR REPLACE TEMPORARY VIEW {view} ({declared}) USING parquet OPTIONS (path {})",
            self.text(&glob)
        );
        (view, Some(create))
    }

    /// A part's column as `wanted`.
    pub(super) fn read(self, column: &FileColumn, stored: Stored, wanted: &LakeType) -> String {
        let name = self.identifier(&column.name);
        let becomes_text =
            *wanted.element() == LakeType::Text && matches!(column.kind.element(), LakeType::Time | LakeType::Uuid);
        let for_trino = if becomes_text { trino_text } else { trino_value };
        let value = match (&column.kind, self) {
            (LakeType::List(element), Self::Trino) => match for_trino("element", element, stored) {
                Some(value) => format!("transform({name}, element -> {value})"),
                None => name,
            },
            (kind, Self::Trino) => for_trino(&name, kind, stored).unwrap_or(name),
            // A cast would go by the reader's time zone.
            (LakeType::Timestamp, Self::DuckDb) if *wanted == LakeType::TimestampTz => {
                format!("timezone('UTC', {name})")
            }
            (LakeType::Timestamp, _) if *wanted == LakeType::TimestampTz => {
                format!("concat(CAST({name} AS string), 'Z')")
            }
            _ => name,
        };
        // The catalog gives a name the widest type that it has had.
        let may_be_wider = matches!(stored, Stored::Hive | Stored::HiveMicros)
            && matches!(wanted.element(), LakeType::Int | LakeType::Float | LakeType::Decimal { .. });
        if column.kind != *wanted || may_be_wider {
            format!("CAST({value} AS {})", self.type_name(wanted))
        } else {
            value
        }
    }

    /// `text` is Postgres's, of a value that `can_be_filled`.
    pub(super) fn constant(self, kind: &LakeType, text: Option<&str>) -> String {
        let cast = |value: String| format!("CAST({value} AS {})", self.type_name(kind));
        let bytes =
            |hex: &str| format!("{}({})", if self == Self::Spark { "unhex" } else { "from_hex" }, self.text(hex));
        let Some(text) = text else { return cast("NULL".to_owned()) };
        match (kind, self) {
            (LakeType::Bool, _) => (text == "t").to_string(),
            (LakeType::Binary, _) => bytes(text.trim_start_matches("\\x")),
            (LakeType::Uuid, Self::Spark) => bytes(&text.replace('-', "")),
            (LakeType::Time, Self::Spark) => cast(value::time(text.as_bytes()).unwrap_or_default().to_string()),
            (LakeType::TimestampTz, Self::Trino) => cast(self.text(text.trim_end_matches("+00"))),
            (LakeType::List(element), _) => {
                let items = ArrayText::new(text.as_bytes()).into_iter().flatten().filter_map(|token| match token {
                    Token::Element(item) => Some(self.constant(element, Some(&String::from_utf8_lossy(&item)))),
                    Token::Null => Some(self.constant(element, None)),
                    _ => None,
                });
                let items = items.collect::<Vec<_>>().join(", ");
                cast(if self == Self::Spark { format!("array({items})") } else { format!("ARRAY[{items}]") })
            }
            _ => cast(self.text(text)),
        }
    }

    fn type_name(self, kind: &LakeType) -> String {
        match (kind, self) {
            (LakeType::List(element), Self::DuckDb) => format!("{}[]", self.type_name(element)),
            (LakeType::List(element), Self::Trino) => format!("array({})", self.type_name(element)),
            (LakeType::List(element), Self::Spark) => format!("array<{}>", self.type_name(element)),
            (LakeType::Timestamp, Self::Spark) => "timestamp_ntz".into(),
            (_, Self::Spark) => kind.hive(),
            (LakeType::Int, _) => "integer".into(),
            (LakeType::Float, _) => "real".into(),
            (LakeType::Text, _) => "varchar".into(),
            (LakeType::Binary, _) => "varbinary".into(),
            (LakeType::Uuid, _) => "uuid".into(),
            (LakeType::Time, Self::Trino) => "time(6)".into(),
            (LakeType::Time, _) => "time".into(),
            (LakeType::Timestamp | LakeType::TimestampTz, Self::Trino) => "timestamp(6)".into(),
            (LakeType::TimestampTz, _) => "timestamptz".into(),
            _ => kind.hive(),
        }
    }
}

/// Brings a value to the one type that Trino's query has for its kind, whichever table it comes from. Times are UTC's.
fn trino_value(value: &str, kind: &LakeType, stored: Stored) -> Option<String> {
    let from_micros = || format!("from_unixtime_nanos(CAST({value} AS decimal(22,0)) * 1000) AT TIME ZONE 'UTC'");
    let value = match (kind, stored) {
        (LakeType::TimestampTz, Stored::Iceberg) => format!("{value} AT TIME ZONE 'UTC'"),
        (_, Stored::Iceberg) => return None,
        (LakeType::Time, _) | (LakeType::Timestamp | LakeType::TimestampTz, Stored::HiveMicros) => from_micros(),
        (LakeType::Timestamp | LakeType::TimestampTz | LakeType::Uuid, _) => value.to_owned(),
        _ => return None,
    };
    Some(format!("CAST({value} AS {})", Dialect::Trino.type_name(kind)))
}

/// A time or a UUID as text, by way of no type that Athena's manual lacks.
fn trino_text(value: &str, kind: &LakeType, stored: Stored) -> Option<String> {
    match (kind, stored) {
        (_, Stored::Iceberg) => None,
        (LakeType::Time, _) => {
            let parts =
                format!("{value} / 3600000000, {value} / 60000000 % 60, {value} / 1000000 % 60, {value} % 1000000");
            Some(format!("CASE WHEN {value} IS NOT NULL THEN format('%02d:%02d:%02d.%06d', {parts}) END"))
        }
        _ => Some(format!(
            "regexp_replace(lower(to_hex({value})), '(.{{8}})(.{{4}})(.{{4}})(.{{4}})(.{{12}})', '$1-$2-$3-$4-$5')"
        )),
    }
}

/// An Athena view may have only the types that Hive has.
pub fn view_type(kind: &LakeType) -> String {
    match kind {
        LakeType::Timestamp | LakeType::TimestampTz => "timestamp(3)".into(),
        LakeType::List(element) => format!("array({})", view_type(element)),
        _ => Dialect::Trino.type_name(kind),
    }
}
