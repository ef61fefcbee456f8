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
    pub shows_exact: bool,
}

impl Query<'_> {
    /// `__exact` can double the text, and a wide table is better off without it than without a view.
    pub fn render_within_limit(&mut self, present: impl Fn(&LakeType, String) -> String) -> String {
        let sql = self.render(&present);
        self.shows_exact &= self.dialect != Dialect::Trino || sql.len() <= LONGEST_FOR_ATHENA;
        if self.shows_exact { sql } else { self.render(present) }
    }

    /// `present` gives a column's value its final type.
    fn render(&self, present: impl Fn(&LakeType, String) -> String) -> String {
        // `value` is given a column, and the name of either its value or its exact text.
        let select = |value: &dyn Fn(&LakeColumn, String) -> String| {
            let columns = self.columns.all.iter();
            let typed = columns.clone().map(|column| {
                format!("{} AS {}", present(&column.kind, value(column, self.name(column))), self.name(column))
            });
            let texts: Vec<_> =
                columns.filter_map(|column| Some((column.name.as_str(), value(column, self.exact(column)?)))).collect();
            let exact = (!texts.is_empty()).then(|| {
                let object = present(&LakeType::Text, self.dialect.json_object(&texts));
                format!("{object} AS {}", self.dialect.identifier(&FileColumn::exact().name))
            });
            format!("SELECT\n  {}", list(typed.chain(exact), ",\n  "))
        };
        let plainly = select(&|_, name| name);
        let base = format!("base AS (\n  {}\n)", self.union(&self.base, |_| String::new()));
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
        let head = format!(
            "WITH {base}, changes AS (\n  {changes}\n), \
             truncated AS (\n  SELECT coalesce(max({seq}), 0) AS last_seq FROM changes WHERE {operation} = 'T'\n), \
             old_rows AS (\n  SELECT * FROM base WHERE (SELECT last_seq FROM truncated) = 0\n), \
             new_rows AS (\n  SELECT * FROM changes WHERE {seq} > (SELECT last_seq FROM truncated)\n)"
        );
        let history = format!(
            "(SELECT * FROM new_rows UNION ALL SELECT *, 'I', 0{} FROM old_rows) history",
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
        let merged = select(&|column, name| match self.columns.key.contains(&column.id) {
            true => format!("coalesce(latest.{name}, old_rows.{name})"),
            false => format!("CASE WHEN latest.{} THEN latest.{name} ELSE old_rows.{name} END", self.sent(column)),
        });
        let is_same = list(self.key().map(|column| self.is_same_key(column)), " AND ");
        format!(
            "{head}, {latest}\n  FROM new_rows GROUP BY {key}\n)\n{merged}\nFROM old_rows FULL JOIN latest ON {is_same}\n\
             WHERE latest.{operation} IS DISTINCT FROM 'D'"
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

    /// As equalities alone, so that every engine joins by hash.
    fn is_same_key(&self, column: &LakeColumn) -> String {
        let name = self.name(column);
        let Some(exact) = self.exact(column) else { return format!("old_rows.{name} = latest.{name}") };
        let any_value = if column.kind == LakeType::Time { "00:00:00" } else { "2000-01-01 00:00:00" };
        let equal =
            |name: &str, null: &str| format!("coalesce(old_rows.{name}, {null}) = coalesce(latest.{name}, {null})");
        format!("{} AND {}", equal(&name, &self.dialect.constant(&column.kind, Some(any_value))), equal(&exact, "''"))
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
        (self.shows_exact && column.kind.has_misfits())
            .then(|| self.dialect.identifier(&format!("{} exact", column.name)))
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
