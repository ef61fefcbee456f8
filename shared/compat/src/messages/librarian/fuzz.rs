//! Damaged BSON, as plain JSON.

use bson::RawDocument;
use tidegate_core::limits::DEEPEST_DOCUMENT;
use tidegate_fuzz::{Fuzz, samples};

fn plain_json(document: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::new();
    super::plain_json::write(&mut json, RawDocument::from_bytes(document).ok()?.into()).map(|()| json)
}

#[test]
fn any_bson_becomes_json_or_is_refused() {
    let check = |json: &Vec<u8>| _ = serde_json::from_slice::<serde::de::IgnoredAny>(json).unwrap();
    Fuzz::new(8_000, samples::documents()).bytes(|document| plain_json(document).inspect(check).is_some());
}

#[test]
fn a_document_past_the_deepest_is_refused_without_a_deep_stack() {
    let is_written = |levels| plain_json(&samples::nested_document(levels)).is_some();
    assert_eq!([DEEPEST_DOCUMENT, DEEPEST_DOCUMENT + 1, 1_000_000].map(is_written), [true, false, false]);
}
