//! The query's shape, which is the same in every dialect.

use super::dialect::{Dialect, Stored};
use crate::columns::{Columns, FileColumn, LakeColumn};
use crate::types::LakeType;

/// Within Athena's limit on a query, and in base64 within Glue's on a view.
const LONGEST_FOR_ATHENA: usize = 250_000;

/// Files of one shape.
pub struct Part {
    /// All that follows `FROM`.
    pub from: String,
    /// A statement that must come before the query.
    pub prelude: Option<String>,
    pub columns: Vec<FileColumn>,
    /// Other names that its files have for those columns, and so use in `__exact`.
    pub aliases: Vec<FileColumn>,
    pub stored: Stored,
}

pub struct Query<'a> {
    pub dialect: Dialect,
    pub columns: &'a Columns,
    pub base: Vec<Part>,
    pub deltas: Vec<Part>,
    /// The ids of the columns whose text in `__exact` it shows.
    pub with_exact: Vec<i32>,
}

impl Query<'_> {
    /// `__exact` can double the text, and a wide table is better off without it than without a view.
    pub fn render_within_limit(&mut self, present: impl Fn(&LakeType, String) -> String) -> String {
        let sql = self.render(&present);
        if self.dialect != Dialect::Trino || sql.len() <= LONGEST_FOR_ATHENA {
            return sql;
        }
        self.with_exact.clear();
        self.render(present)
    }

    /// `present` gives a column's value its final type.
    fn render(&self, present: impl Fn(&LakeType, String) -> String) -> String {
        let typed =
            self.columns.all.iter().map(|it| format!("{} AS {}", present(&it.kind, self.name(it)), self.name(it)));
        let texts: Vec<_> =
            self.columns.all.iter().filter_map(|it| Some((it.name.as_str(), self.exact(it)?))).collect();
        let exact = (!texts.is_empty()).then(|| {
            let object = present(&LakeType::Text, self.dialect.json_object(&texts));
            format!("{object} AS {}", self.dialect.identifier(&FileColumn::exact().name))
        });
        let plainly = format!("SELECT\n  {}", list(typed.chain(exact), ",\n  "));
        let inline = if self.dialect == Dialect::DuckDb { "NOT MATERIALIZED " } else { "" };
        let base = format!("base AS {inline}(\n  {}\n)", self.union(&self.base, |_| String::new()));
        if self.deltas.is_empty() {
            return format!("WITH {base}\n{plainly}\nFROM base");
        }
        let (operation, seq) = (self.dialect.identifier("__op"), self.dialect.identifier("__seq"));
        let changes = self.union(&self.deltas, |part| {
            let flags = self
                .values()
                .map(|column| format!(", {} AS {}", self.is_sent(part, column, &operation), self.sent(column)));
            format!(", {operation}, {seq}{}", list(flags, ""))
        });
        let truncated_at = format!("max(CASE WHEN {operation} = 'T' THEN {seq} END) OVER ()");
        let last_truncate = self.dialect.identifier("last truncate");
        let once = if self.dialect == Dialect::DuckDb { "MATERIALIZED " } else { "" };
        let head = format!(
            "WITH {base}, changes AS {once}(\n  {changes}\n), new_rows AS (\n  \
             SELECT * FROM (SELECT *, {truncated_at} AS {last_truncate} FROM changes) marked \
             WHERE {seq} > coalesce({last_truncate}, 0)\n)"
        );
        let history = format!(
            "(SELECT * FROM new_rows UNION ALL SELECT *, 'I', 0{}, NULL FROM base \
             WHERE (SELECT count(*) FROM changes WHERE {operation} = 'T') = 0) history",
            list(self.values().map(|_| ", true"), "")
        );
        let key = list(self.key().flat_map(|column| self.names(column)), ", ");
        if self.columns.key.is_empty() {
            // Equal rows cannot be told apart, so each is there as often as it was inserted and not deleted.
            let (place, copies) = (self.dialect.identifier("its place"), self.dialect.identifier("its copies"));
            return format!(
                "{head}, counted AS (\n  SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY {seq} DESC) AS {place},\n    \
                 sum(CASE WHEN {operation} = 'D' THEN -1 ELSE 1 END) OVER (PARTITION BY {key}) AS {copies}\n  FROM {history}\n)\n\
                 {plainly}\nFROM counted WHERE {place} <= {copies}"
            );
        }
        let last = self.dialect.last_by();
        let values = self.values().map(|column| {
            let sent = self.sent(column);
            let lasts = self.names(column).map(|name| format!("{last}({name}, {seq}) FILTER (WHERE {sent}) AS {name}"));
            format!(",\n    {}, bool_or({sent}) AS {sent}", list(lasts, ", "))
        });
        let latest =
            format!("latest AS (\n  SELECT {key}, {last}({operation}, {seq}) AS {operation}{}", list(values, ""));
        // Such a key may be NaN, or NULL in place of a value that its type cannot hold, and would then not equal itself.
        if self.key().any(|column| {
            matches!(column.kind, LakeType::Float | LakeType::Double | LakeType::Decimal { .. } | LakeType::List(_))
        }) {
            return format!(
                "{head}, {latest}\n  FROM {history} GROUP BY {key}\n)\n{plainly}\nFROM latest WHERE {operation} <> 'D'"
            );
        }
        let kept = self.kept_rows(&operation);
        format!("{head}, {latest}\n  FROM new_rows GROUP BY {key}\n), {kept}\n{plainly}\nFROM kept")
    }

    /// The base's untouched rows and the changed ones are separate halves of a union, so a filter reaches the base.
    fn kept_rows(&self, operation: &str) -> String {
        let key_of = |table: &str| self.key().flat_map(|column| self.comparable(table, column)).collect::<Vec<_>>();
        let names = list(self.columns.all.iter().flat_map(|column| self.names(column)), ", ");
        // `NOT IN` is never true once there is a NULL, which is how a truncate removes the whole base.
        let untouched = format!(
            "SELECT {names} FROM base\n  WHERE {} NOT IN (SELECT CASE WHEN {operation} <> 'T' THEN {} END FROM changes)",
            self.dialect.row(&key_of("base")),
            self.dialect.row(&key_of("changes")),
        );
        let merged = self.columns.all.iter().flat_map(|column| {
            self.names(column).map(|name| match self.columns.key.contains(&column.id) {
                true => format!("latest.{name}"),
                false => format!("CASE WHEN latest.{} THEN latest.{name} ELSE old_rows.{name} END", self.sent(column)),
            })
        });
        // An inner join with nothing ends at once. So unless a change lacks a TOASTed value, no old row is read.
        let sent = self.values().map(|column| format!("latest.{}", self.sent(column)));
        let lacks_a_value = format!("false IN ({})", list(sent.chain(["true".to_owned()]), ", "));
        let is_same = |old: &str| {
            list(key_of(old).into_iter().zip(key_of("latest")).map(|(old, new)| format!("{old} = {new}")), " AND ")
        };
        let joined = format!(
            "latest LEFT JOIN (\n    SELECT base.* FROM base JOIN latest ON {}\n    \
             WHERE {lacks_a_value} AND latest.{operation} <> 'D'\n  ) old_rows ON {}",
            is_same("base"),
            is_same("old_rows")
        );
        format!(
            "kept AS (\n  {untouched}\n  UNION ALL\n  SELECT {}\n  FROM {joined}\n  WHERE latest.{operation} <> 'D'\n)",
            list(merged, ", ")
        )
    }

    /// The parts' rows in the table's columns, followed by what `more` adds.
    fn union(&self, parts: &[Part], more: impl Fn(&Part) -> String) -> String {
        let select = |part: Option<&Part>| {
            let named =
                |(value, name): (String, String)| if value == name { value } else { format!("{value} AS {name}") };
            let columns = self.columns.all.iter();
            list(
                columns.flat_map(|column| self.read(part, column).into_iter().zip(self.names(column))).map(named),
                ", ",
            )
        };
        match parts {
            [] => format!("SELECT {} WHERE false", select(None)),
            _ => list(
                parts.iter().map(|part| format!("SELECT {}{}\n  FROM {}", select(Some(part)), more(part), part.from)),
                "\n  UNION ALL\n  ",
            ),
        }
    }

    /// A column's value in a part, and its exact text.
    fn read(&self, part: Option<&Part>, column: &LakeColumn) -> [String; 2] {
        let Some((part, found)) = part.and_then(|part| Some((part, column.find_in(&part.columns)?))) else {
            let initial = self.dialect.constant(&column.kind, column.initial.as_deref());
            return [initial, self.dialect.constant(&LakeType::Text, None)];
        };
        let value = self.dialect.read(found, part.stored, &column.kind);
        let aliases = part.aliases.iter().filter(|alias| column.has_had(alias.id));
        let text = aliases.fold(self.dialect.exact_text(&found.name), |text, alias| {
            format!("coalesce({text}, {})", self.dialect.exact_text(&alias.name))
        });
        match self.dialect.end_of_day().filter(|_| column.kind == LakeType::Time) {
            Some(end_of_day) => [
                format!("CASE WHEN {text} IS NULL THEN {value} ELSE {end_of_day} END"),
                self.dialect.constant(&LakeType::Text, None),
            ],
            None => [value, text],
        }
    }

    /// A key column's values in `table`, none of which is NULL, so that every engine can compare them by hash.
    fn comparable(&self, table: &str, column: &LakeColumn) -> Vec<String> {
        let name = self.name(column);
        let Some(exact) = self.exact(column) else { return vec![format!("{table}.{name}")] };
        let any_value = if column.kind == LakeType::Time { "00:00:00" } else { "2000-01-01 00:00:00" };
        let any_value = self.dialect.constant(&column.kind, Some(any_value));
        vec![format!("coalesce({table}.{name}, {any_value})"), format!("coalesce({table}.{exact}, '')")]
    }

    fn is_sent(&self, part: &Part, column: &LakeColumn, operation: &str) -> String {
        let is_unchanged = column
            .find_in(&part.columns)
            .map(|found| format!(" AND NOT coalesce({}, false)", self.dialect.is_unchanged(&found.name)));
        format!("{operation} <> 'D'{}", is_unchanged.unwrap_or_default())
    }

    fn key(&self) -> impl Iterator<Item = &LakeColumn> {
        self.columns.identifying_places().into_iter().map(|place| &self.columns.all[place])
    }

    /// The columns outside the key.
    fn values(&self) -> impl Iterator<Item = &LakeColumn> {
        self.columns.all.iter().filter(|column| !self.columns.key.is_empty() && !self.columns.key.contains(&column.id))
    }

    fn name(&self, column: &LakeColumn) -> String {
        self.dialect.identifier(&column.name)
    }

    /// Within the query, a column's text from `__exact` is a column of its own, and is replayed with it.
    fn exact(&self, column: &LakeColumn) -> Option<String> {
        self.with_exact.contains(&column.id).then(|| self.dialect.identifier(&format!("{} exact", column.name)))
    }

    fn names(&self, column: &LakeColumn) -> impl Iterator<Item = String> + use<> {
        [self.name(column)].into_iter().chain(self.exact(column))
    }

    /// No column's name has a space.
    fn sent(&self, column: &LakeColumn) -> String {
        self.dialect.identifier(&format!("{} sent", column.name))
    }
}

fn list(items: impl Iterator<Item = impl Into<String>>, separator: &str) -> String {
    items.map(Into::into).collect::<Vec<_>>().join(separator)
}
