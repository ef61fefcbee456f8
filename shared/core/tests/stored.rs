//! Stored documents state their lowest version, and none of their fields is dropped in silence.

#![allow(clippy::unwrap_used)]

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidegate_core::stored::{RULES_KEY, Stored, read_source_state};
use tidegate_core::{Checkpoint, TableRecord};

#[derive(Default, Serialize, Deserialize)]
struct Growing {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    new_feature: Option<u8>,
}

impl Stored for Growing {
    const VERSION: u32 = 2;

    fn lowest_version(&self) -> u32 {
        if self.new_feature.is_some() { 2 } else { 1 }
    }
}

#[derive(Serialize, Deserialize)]
struct Released {}

impl Stored for Released {}

#[test]
fn only_the_user_of_a_new_feature_loses_the_way_back() {
    assert!(Released::decode(Growing::default().encode().as_bytes(), "it").is_ok());
    let grown = Growing { new_feature: Some(7) }.encode();
    assert_eq!(Released::decode(grown.as_bytes(), "it").err().unwrap().code(), "stored.newer_version");
    assert_eq!(Growing::decode(grown.as_bytes(), "it").unwrap().new_feature, Some(7));
}

#[test]
fn a_sources_state_may_hold_the_rules_key_and_nothing_else_unknown() {
    assert!(read_source_state::<Released>(&json!({ RULES_KEY: [] })).is_ok());
    let error = read_source_state::<Released>(&json!({ "later": 1 })).err().unwrap();
    assert_eq!(
        error.to_string(),
        "the checkpoint has a field `later` that this tidegate does not know. It was left as it is; upgrade tidegate"
    );
}

/// The pointer of each object in `value`.
fn objects(value: &Value, pointer: &str) -> Vec<String> {
    let inner = |step: &dyn std::fmt::Display, value| objects(value, &format!("{pointer}/{step}"));
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, value)| inner(key, value)).chain([pointer.to_owned()]).collect()
        }
        Value::Array(items) => items.iter().enumerate().flat_map(|(index, value)| inner(&index, value)).collect(),
        _ => Vec::new(),
    }
}

/// Adds a field to each object in turn. Returns how many times it was refused by name.
fn count_refusals<T: Stored>(text: &str) -> usize {
    T::decode(text.as_bytes(), "it").unwrap();
    let document: Value = serde_json::from_str(text).unwrap();
    let is_refused_by_name = |pointer: &&String| {
        let mut grown = document.clone();
        grown.pointer_mut(pointer).unwrap()["later"] = json!("kept or refused");
        match T::decode(grown.to_string().as_bytes(), "it") {
            Ok(read) => {
                assert!(read.encode().contains("kept or refused"), "{pointer}/later was dropped");
                false
            }
            Err(error) => error.cause().contains(&format!("`{}`", &format!("{pointer}/later")[1..].replace('/', "."))),
        }
    };
    objects(&document, "").iter().filter(is_refused_by_name).count()
}

#[test]
fn what_0_1_stored_is_read_and_a_field_added_at_any_depth_is_kept_or_refused() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/stored/0.1");
    for source in ["postgres", "mongo"] {
        for case in ["halfnats", "kafka", "nats", "s3"] {
            let dump = std::fs::read(fixtures.join(source).join(case).join("dynamodb.json")).unwrap();
            let tables: Vec<Value> = serde_json::from_slice(&dump).unwrap();
            let items = tables.iter().flat_map(|table| table["items"].as_array().unwrap());
            let documents = items.filter_map(|item| Some((item["item"]["S"].as_str()?, item["body"]["S"].as_str()?)));
            let mut count = 0;
            for (item, body) in documents {
                let refusals = match item {
                    "checkpoint" => count_refusals::<Checkpoint>(body),
                    _ => count_refusals::<TableRecord>(body),
                };
                assert!(refusals > 2, "{source}/{case}: {item} was refused only {refusals} times");
                count += 1;
            }
            assert!(count > 1, "{source}/{case} has no checkpoint and table");
        }
    }
}
