//! What a row of Debezium's signal table asks for.

use bson::{RawBsonRef, RawDocument};
use serde::Deserialize;

use crate::value::Dialect;
use crate::{Change, Expression, Operation, TableName};

/// Each is compiled, and tried on every table.
const MOST_NAMES: usize = 1000;

/// A row as it was inserted.
pub struct SignalRow {
    pub id: String,
    kind: String,
    data: String,
}

pub enum Signal {
    Load(Vec<Wanted>, LoadKind),
    /// None named means all.
    Stop(Vec<Wanted>),
    Log(String),
    /// Debezium's own marks around a chunk.
    Watermark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    Incremental,
    Blocking,
}

/// One of `data-collections`: a regular expression, or a name whose parts may be quoted.
pub struct Wanted {
    pub text: String,
    expression: Option<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Data {
    data_collections: Option<Vec<String>>,
    #[serde(rename = "type")]
    kind: Option<String>,
    additional_conditions: Option<Vec<Condition>>,
    additional_condition: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Condition {
    filter: String,
}

impl SignalRow {
    /// `None` unless it is an insert.
    pub fn of(change: &Change) -> Option<Self> {
        let Operation::Insert(row) = &change.operation else { return None };
        let fields = match &change.source_event {
            Some(event) => fields_of_document(event).unwrap_or_default(),
            None => {
                let texts = row.cells().map(|cell| String::from_utf8_lossy(cell.value().unwrap_or_default()).into());
                change.table.columns.iter().map(|column| column.name.clone()).zip(texts).collect()
            }
        };
        // Debezium goes by their order, so some tables have other names for them.
        let field = |name: &str, index: usize| {
            let named = fields.iter().find(|(field, _)| field == name);
            named.or(fields.get(index)).map(|(_, text)| text.clone()).unwrap_or_default()
        };
        Some(Self { id: format!("{:.100}", field("id", 0)), kind: field("type", 1), data: field("data", 2) })
    }

    /// The error says why it cannot be obeyed.
    pub fn read(&self) -> Result<Signal, String> {
        match self.kind.trim() {
            "execute-snapshot" => self.data()?.into_load(),
            "stop-snapshot" => self.data()?.into_stop(),
            "log" => Ok(Signal::Log(self.data()?.message.ok_or("its data has no `message`")?)),
            "snapshot-window-open" | "snapshot-window-close" => Ok(Signal::Watermark),
            "pause-snapshot" | "resume-snapshot" => {
                Err("a signal cannot pause or resume a load, so loads go on. Send \
                 stop-snapshot, or use `tidegate pause` or --max-rows-per-second"
                    .to_owned())
            }
            other => Err(format!("tidegate knows no signal of the type `{other:.100}`")),
        }
    }

    fn data(&self) -> Result<Data, String> {
        if self.data.trim().is_empty() {
            return Ok(Data::default());
        }
        serde_json::from_str(&self.data).map_err(|cause| format!("its data cannot be read: {:.200}", cause.to_string()))
    }
}

fn fields_of_document(event: &[u8]) -> Option<Vec<(String, String)>> {
    let document = RawDocument::from_bytes(event).ok()?.get_document("fullDocument").ok()?;
    let text = |value: RawBsonRef<'_>| match value {
        RawBsonRef::Null => Some(String::new()),
        RawBsonRef::String(text) => Some(text.to_owned()),
        _ => Dialect::RELAXED.render(value),
    };
    let members = document.into_iter().map_while(Result::ok);
    Some(members.map(|(name, value)| (name.as_str().to_owned(), text(value).unwrap_or_default())).collect())
}

impl Data {
    fn into_load(self) -> Result<Signal, String> {
        let filters = self.additional_conditions.iter().flatten().map(|condition| &condition.filter);
        if filters.chain(&self.additional_condition).any(|filter| !filter.trim().is_empty()) {
            return Err("it has additional conditions, and tidegate loads only whole tables, so nothing is loaded. \
                 Send it again without them"
                .to_owned());
        }
        let (kind, wanted) = (self.kind()?, self.wanted()?);
        if wanted.is_empty() {
            Err("its data has no `data-collections`".into())
        } else {
            Ok(Signal::Load(wanted, kind))
        }
    }

    fn into_stop(self) -> Result<Signal, String> {
        match self.kind()? {
            LoadKind::Incremental => Ok(Signal::Stop(self.wanted()?)),
            LoadKind::Blocking => Err("only an incremental snapshot can be stopped".to_owned()),
        }
    }

    fn kind(&self) -> Result<LoadKind, String> {
        match self.kind.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("incremental") => Ok(LoadKind::Incremental),
            Some("blocking") => Ok(LoadKind::Blocking),
            Some(other) => Err(format!("its data has the type `{other:.100}`, not incremental or blocking")),
        }
    }

    fn wanted(&self) -> Result<Vec<Wanted>, String> {
        let names = self.data_collections.as_deref().unwrap_or_default();
        if names.len() > MOST_NAMES {
            return Err(format!("it has more than {MOST_NAMES} `data-collections`"));
        }
        // As in Debezium, only a blocking snapshot ignores case.
        let compile = if self.kind()? == LoadKind::Blocking { Expression::ignoring_case } else { Expression::new };
        Ok(names
            .iter()
            .map(|name| Wanted { text: name.trim().into(), expression: compile(name.trim()).ok() })
            .collect())
    }
}

impl Wanted {
    pub fn matches(&self, table: &TableName) -> bool {
        let name = table.unquoted();
        self.expression.as_ref().is_some_and(|expression| expression.matches(&name)) || unquoted(&self.text) == name
    }
}

/// Within quotes, two stand for one.
fn unquoted(name: &str) -> String {
    name.split("\"\"").map(|piece| piece.replace('"', "")).collect::<Vec<_>>().join("\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(kind: &str, data: &str) -> Result<Signal, String> {
        SignalRow { id: String::new(), kind: kind.to_owned(), data: data.to_owned() }.read()
    }

    #[test]
    fn a_table_is_named_by_an_expression_or_by_its_name_with_or_without_quotes() {
        let names = |text: &str, table: &str| {
            let data = serde_json::json!({ "data-collections": [text] }).to_string();
            let Ok(Signal::Load(wanted, LoadKind::Incremental)) = read("execute-snapshot", &data) else { panic!() };
            wanted[0].matches(&TableName::new("public", table))
        };
        assert!(names(r"public\.order.*", "orders") && names(r#""public"."My.Table""#, "My.Table"));
        assert!(names("public.a(b", "a(b") && names(r#"public."a""b""#, "a\"b"));
        assert!(!names("public.order", "orders") && !names("public.Orders", "orders") && !names("orders", "orders"));
    }

    #[test]
    fn a_condition_in_any_form_loads_nothing() {
        for condition in [
            r#""additional-conditions": [{"data-collection": "a.b", "filter": "id < 5"}]"#,
            r#""additional-conditions": [{"data-collection": "a.b", "fitler": "id < 5"}]"#,
            r#""additional-conditions": "id < 5""#,
            r#""additional-condition": "id < 5""#,
        ] {
            assert!(read("execute-snapshot", &format!(r#"{{"data-collections": ["a.b"], {condition}}}"#)).is_err());
        }
    }

    #[test]
    fn malformed_data_is_refused_and_only_a_stop_needs_none() {
        for data in ["", "{", "null", "7", r#"{"data-collections": "a.b"}"#, r#"{"data-collections": []}"#] {
            assert!(read("execute-snapshot", data).is_err(), "{data}");
        }
        assert!(matches!(read("stop-snapshot", ""), Ok(Signal::Stop(wanted)) if wanted.is_empty()));
    }
}
