use std::sync::Arc;

use bson::{RawDocumentBuf, rawdoc};

use super::documents::Fields;
use super::review::Earlier;
use super::trace::{Tracer, Verdict};
use super::*;
use crate::{Column, ColumnType};

fn rules(given: &[(&str, &str)]) -> ColumnRules {
    let rules = ColumnRules::new(given.iter().map(|(text, rule)| ColumnRule::parse(text, rule).unwrap()).collect());
    ColumnRules { key: Some(HashKey::new(b"key")), ..rules }
}

/// From `id:1 ssn:2`. All columns have one type, which makes them hardest to tell apart.
fn users(columns: &str) -> Arc<TableSchema> {
    let column = |text: &str| {
        let (name, number) = text.split_once(':').unwrap();
        Column { number: number.parse().unwrap(), ..Column::new(name, ColumnType::Text, "text") }
    };
    let columns = columns.split(' ').map(column).collect();
    Arc::new(TableSchema { key: vec![0], ..TableSchema::new(TableName::new("public", "users"), 7, columns) })
}

/// The logged columns that get out, when `ssn` was excluded in `was`, and `name` is in `now`.
fn let_out(was: &str, now: &str, name: &str, logged: &str) -> Option<String> {
    let earlier = vec![rules(&[("users.ssn", "exclude")]).bind(&users(was), &[], &Earlier::default()).unwrap()];
    let rules = rules(&[(&format!("users.{name}"), "exclude")]);
    let present = vec![rules.bind(&users(now), &[], &Earlier::of(&earlier)).unwrap()];
    let tracer = Tracer::new(Arc::new(rules), present, earlier, Default::default());
    let Verdict::Apply(plan) = tracer.plan(&users(logged)).unwrap() else { return None };
    Some(plan.schema.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(" "))
}

#[test]
fn the_hash_is_that_of_rfc_4231() {
    let hash = HashKey::new(b"Jefe").hash(b"what do ya want for nothing?");
    assert_eq!(hash, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

#[test]
fn a_named_table_beats_a_glob_and_else_the_stronger_rule_wins() {
    let given = [("*.a", "exclude"), ("public.users.a", "keep"), ("*.b", "hash"), ("public.*.b", "mask")];
    assert_eq!(rules(&given).named(&users("id:1")), [("a".into(), Rule::Keep), ("b".into(), Rule::Mask)].into());
    for bad in ["ssn", "users.", ".ssn", "users.*"] {
        assert!(ColumnRule::parse(bad, "mask").is_err(), "{bad}");
    }
}

#[test]
fn the_source_gets_its_own_schema_back() {
    let source = Arc::new(TableSchema { key: vec![3, 1], ..(*users("a:1 b:2 c:3 d:4 e:5")).clone() });
    let rules = rules(&[("users.a", "exclude"), ("users.c", "exclude"), ("users.d", "hash"), ("users.e", "mask")]);
    let bound = rules.bind(&source, &[], &Earlier::default()).unwrap();
    assert_eq!(bound.key_columns().map(|column| column.name.as_str()).collect::<Vec<_>>(), ["d", "b"]);
    assert_eq!(ruled::restore(&bound), source);
}

#[test]
fn a_logged_column_keeps_its_rule_under_any_name() {
    let was = "id:1 ssn:2 note:3";
    let let_out = |now, name, logged| let_out(was, now, name, logged);
    let safe = Some("id note".to_owned());
    assert_eq!(let_out("id:1 tax:2 note:3", "tax", was), safe);
    assert_eq!(let_out("id:1 tax:2 note:3", "tax", "id:1 between:0 note:3"), safe);
    assert_eq!(let_out("id:1 note:3", "other", was), safe);
    // It has been dropped since the catalog was read.
    assert_eq!(let_out(was, "ssn", "id:1 note:3"), safe);
    // Two have swapped their names, so the source numbers none.
    assert_eq!(let_out("id:1 note:2 ssn:3", "note", "id:0 ssn:0 note:0"), Some("id".to_owned()));
    assert_eq!(let_out(was, "ssn", "id:1 ssn:2 note:3 passing:0"), Some("id note passing".to_owned()));
}

#[test]
fn a_change_stays_in_if_its_ruled_column_cannot_be_found() {
    assert_eq!(let_out("id:1 ssn:2 note:3", "id:1 ssn:2", "ssn", "id:1 note:3"), None);
    assert_eq!(let_out("id:1 a:2 ssn:3 z:4", "id:1 ssn:3 z:4", "ssn", "id:1 b:0 z:4"), None);
}

fn fields(paths: &[(&str, Rule)]) -> Fields {
    Fields {
        paths: paths.iter().map(|(path, rule)| ((*path).to_owned(), *rule)).collect(),
        key: Some(HashKey::new(b"key")),
    }
}

#[test]
fn a_path_passes_through_arrays_and_dotted_names() {
    let fields = fields(&[("a.b", Rule::Mask), ("c.1", Rule::Exclude), ("d", Rule::Exclude)]);
    let document =
        rawdoc! { "a": [{ "b": 1, "x": 2 }, [{ "b": [3] }], 4, { "b": null }], "a.b": 5, "c": [6, 7], "d": 8 };
    let masked =
        rawdoc! { "a": [{ "b": MASK, "x": 2 }, [{ "b": MASK }], 4, { "b": null }], "a.b": MASK, "c": [6, null] };
    assert_eq!(fields.document(&document), Some(masked));
}

#[test]
fn a_field_named_by_digits_is_no_index() {
    let document = rawdoc! { "2024": { "a": 1 } };
    assert_eq!(fields(&[("a", Rule::Exclude)]).document(&document), Some(document));
}

#[test]
fn an_element_that_is_added_to_a_hashed_array_is_hashed() {
    let event = rawdoc! { "updateDescription": { "updatedFields": { "a.2": "x", "a.123456789": 1 } } };
    let event = fields(&[("a", Rule::Hash)]).event(event.as_bytes()).unwrap();
    let updated = event.get_document("updateDescription").unwrap().get_document("updatedFields").unwrap();
    assert_eq!(updated.to_owned(), rawdoc! { "a.2": HashKey::new(b"key").hash(b"x"), "a": MASK });
}

#[test]
fn a_star_before_a_table_is_its_schema() {
    assert_eq!(rules(&[("*.users.a", "mask")]).named(&users("id:1")), [("a".into(), Rule::Mask)].into());
}

#[test]
fn keys_of_different_types_hash_differently() {
    let hash = |id: RawDocumentBuf| fields(&[("_id", Rule::Hash)]).document(&id).unwrap();
    assert_ne!(hash(rawdoc! { "_id": 1 }), hash(rawdoc! { "_id": "1" }));
    assert_eq!(hash(rawdoc! { "_id": 1 }), hash(rawdoc! { "_id": 1i64 }));
}

#[test]
fn a_stored_rule_that_is_not_known_is_never_read_as_no_rule() {
    let read = |rule| {
        let renamed = serde_json::json!([[{ "schema": "app", "name": "users" }, { "email": rule }]]);
        trace::Renamed::default().read(&serde_json::json!({ crate::stored::RULES_KEY: renamed }))
    };
    assert!(read("hash").is_ok());
    assert_eq!(read("encrypt").unwrap_err().code(), "stored.damaged");
}
