//! Debezium's `ExtractNewRecordState`: the row takes the place of its envelope.

use super::lookup::{Attempt, Lookup, Transformed, add_field, envelope_of, operation_of, refuse, required_field};
use super::routing::send_to;
use crate::connect::{Layout, Template};
use crate::property_reader::Reader;

/// tidegate's own property. With it, a delete in the mode `tombstone` is exactly Debezium's.
pub const KEEPS_SCHEMA: &str = "flat.delete.keeps.schema";

/// Its settings serve for documents too.
#[derive(Clone, Debug)]
pub struct Flatten {
    pub deletes: Deletes,
    /// The tombstone that follows a delete.
    pub keeps_tombstones: bool,
    fields: Vec<Copied>,
    headers: Vec<Copied>,
    route_by: Option<String>,
}

/// What a delete becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    Drop,
    Tombstone,
    /// A null that has the row's schema. Connect's JSON spells that `null`, which is no tombstone.
    Null,
    /// The old row, with `__deleted`.
    Rewrite,
}

/// A field of the envelope that is added to the row, or to the headers.
#[derive(Clone, Debug)]
struct Copied {
    name: String,
    within: Option<String>,
    field: String,
}

impl Flatten {
    /// A delete is the old row, marked, and then a tombstone.
    pub fn marking_deletes() -> Self {
        Self {
            deletes: Deletes::Rewrite,
            keeps_tombstones: true,
            fields: Vec::new(),
            headers: Vec::new(),
            route_by: None,
        }
    }

    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String) -> Self {
        let (deletes, keeps_tombstones) = read_deletes(reader, name);
        let mut headers = Copied::read(reader, &name("add.headers"));
        let mut fields = Copied::read(reader, &name("add.fields"));
        // Debezium 1.0's ways to say the same.
        if reader.switch(&name("operation.header"), false) {
            headers.push(Copied::parse("__", "op"));
        }
        fields.extend(reader.list(&name("add.source.fields")).iter().map(|field| Copied::parse("__", field)));
        reader.choice(&name("replace.null.with.default"), &[("false", ())]);
        // They act on a header that only ExtractChangedRecordState adds, and that transform is refused.
        reader.all_under(&name("drop.fields."));
        let route_by = reader.text(&name("route.by.field")).filter(|field| !field.is_empty());
        Self { deletes, keeps_tombstones, fields, headers, route_by }
    }

    pub fn routes(&self) -> bool {
        self.route_by.is_some()
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Transformed<S> {
        if event.value.is_none() {
            if !self.keeps_tombstones {
                return Ok(None);
            }
            return self.add_headers(&mut event, lookup).map(|()| Some(event));
        }
        let Some(envelope) = envelope_of(&event).cloned() else { return Ok(Some(event)) };
        let is_delete = operation_of(&envelope) == "d";
        if operation_of(&envelope) == "t" || is_delete && self.deletes == Deletes::Drop {
            return Ok(None);
        }
        self.add_headers(&mut event, lookup)?;
        let mut row = required_field(&envelope, if is_delete { "before" } else { "after" })?.optional(false);
        if row.fields_mut().is_none() {
            return refuse("it holds a document, which needs ExtractNewDocumentState");
        }
        if let Some(field) = &self.route_by
            && let Some(topic) = lookup.text(&required_field(&row, field)?, field)?
            && !topic.trim().is_empty()
        {
            send_to(&mut event, &topic)?;
        }
        if self.deletes == Deletes::Rewrite {
            add_field(&mut row, "__deleted", Layout::text(&is_delete.to_string()).optional(true))?;
        }
        self.add_fields(&envelope, &mut row, lookup)?;
        event.value = match self.deletes {
            Deletes::Tombstone if is_delete => None,
            Deletes::Null if is_delete => Some(Layout::null(required_field(&envelope, "after")?.schema())),
            _ => Some(row),
        };
        Ok(Some(event))
    }

    /// Call it while the event has its envelope.
    pub fn add_headers<S: Copy>(&self, event: &mut Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<()> {
        // In Debezium a tombstone shares its delete's headers, and then gets its own `op` too.
        let envelope = event.value.as_ref().or(event.delete.as_ref());
        for (header, envelope) in self.headers.iter().filter_map(|header| Some((header, envelope?))) {
            event.headers.extend(header.find(envelope, lookup)?.map(|value| (header.name.clone(), value)));
        }
        let of_tombstone = self.headers.iter().filter(|header| header.field == "op" && event.value.is_none());
        event.headers.extend(of_tombstone.map(|header| (header.name.clone(), Layout::text("d"))));
        Ok(())
    }

    pub fn add_fields<S: Copy>(
        &self,
        envelope: &Layout<S>,
        row: &mut Layout<S>,
        lookup: &mut Lookup<'_, S>,
    ) -> Attempt<()> {
        for copied in &self.fields {
            copied.find(envelope, lookup)?.map_or(Ok(()), |field| add_field(row, &copied.name, field))?;
        }
        Ok(())
    }
}

/// Debezium 3 has one property for it, and earlier versions two.
fn read_deletes(reader: &mut Reader, name: &dyn Fn(&str) -> String) -> (Deletes, bool) {
    let null = if reader.is(KEEPS_SCHEMA, "true") { Deletes::Null } else { Deletes::Tombstone };
    let modes = [
        ("tombstone", (null, false)),
        ("delete-to-tombstone", (Deletes::Tombstone, false)),
        ("drop", (Deletes::Drop, false)),
        ("rewrite", (Deletes::Rewrite, false)),
        ("rewrite-with-tombstone", (Deletes::Rewrite, true)),
    ];
    let mode = reader.chosen(&name("delete.tombstone.handling.mode"), &modes);
    let older_modes = [("drop", Deletes::Drop), ("rewrite", Deletes::Rewrite), ("none", null)];
    let deletes = reader.chosen(&name("delete.handling.mode"), &older_modes);
    let keeps_tombstones = reader.chosen(&name("drop.tombstones"), &[("true", false), ("false", true)]);
    if mode.is_some() || deletes.is_none() && keeps_tombstones.is_none() {
        return mode.unwrap_or(modes[0].1);
    }
    reader.warn(format!(
        "{} and drop.tombstones are read as Debezium 2 reads them. Debezium 3.2 and later ignore them; to do the same, \
         set delete.tombstone.handling.mode=tombstone",
        name("delete.handling.mode")
    ));
    (deletes.unwrap_or(Deletes::Drop), keeps_tombstones.unwrap_or(false))
}

/// What an envelope's `source` block holds, for either source.
const SOURCE_FIELDS: &str = "version connector name ts_ms snapshot db sequence ts_us ts_ns schema table txId lsn xmin \
                             origin origin_lsn collection ord lsid txnNumber wallTime before after source transaction";

impl Copied {
    fn read(reader: &mut Reader, property: &str) -> Vec<Self> {
        let prefix = reader.text(&format!("{property}.prefix")).unwrap_or_else(|| "__".to_owned());
        let all: Vec<_> = reader.list(property).iter().map(|text| Self::parse(&prefix, text)).collect();
        for Self { within, field, .. } in &all {
            if within.as_deref() == Some("source") && !SOURCE_FIELDS.split(' ').any(|known| known == field) {
                reader.warn(format!("{property} names `{field}`, which no event has, so that is not added"));
            }
        }
        all
    }

    /// `field`, `struct.field`, or either with `:name`.
    fn parse(prefix: &str, text: &str) -> Self {
        let (path, renamed) = text.split_once(':').unwrap_or((text, text));
        let (within, field) = match path.split_once('.') {
            Some((within, field)) => (Some(within), field),
            None if ["op", "ts_ms", "ts_us", "ts_ns", "updateDescription"].contains(&path) => (None, path),
            None if ["id", "total_order", "data_collection_order"].contains(&path) => (Some("transaction"), path),
            None => (Some("source"), path),
        };
        let name = format!("{prefix}{}", renamed.replace('.', "_"));
        Self { name, within: within.map(str::to_owned), field: field.to_owned() }
    }

    fn find<S: Copy>(&self, envelope: &Layout<S>, lookup: &mut Lookup<'_, S>) -> Attempt<Option<Layout<S>>> {
        let inner = match self.within.as_ref().and_then(|within| envelope.field(within)) {
            Some(within) => lookup.field(within, &self.field)?,
            None => None,
        };
        let mut found = inner.or_else(|| envelope.field(&self.field).cloned()).map(|found| found.optional(true));
        if let Some(found) = &mut found
            && let Some(default) = found.heading_mut().default.take()
            && self.field == "snapshot"
            // A change's is null, and "false" only by way of that default.
            && lookup.text(found, &self.field)?.as_deref() == default.as_str()
        {
            *found = Layout::null(found.schema());
        }
        Ok(found)
    }
}
