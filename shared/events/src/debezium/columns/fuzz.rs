//! Damaged values, through every converter.

use tidegate_core::ColumnType;
use tidegate_fuzz::{Fuzz, samples};

use super::converter::Converter;
use crate::codecs::json::JsonWriter;
use crate::properties::Properties;

const TYPES: &str = r#"["bool", "int64", "float32", "float64", "numeric", "money", "text", "bytes", "uuid", "date",
    "time_tz", "interval", "point", "hstore", "geometry", {"shapes": "geography"}, "vector", "half_vector",
    "sparse_vector", {"bits": {"length": 1}}, {"bits": {"length": null}},
    {"time": {"precision": 3}}, {"timestamp": {"precision": 6}}, {"timestamp_tz": {"precision": 255}},
    {"decimal": {"precision": 10, "scale": 2}}, {"decimal": {"precision": 1000, "scale": 1000}},
    {"decimal": {"precision": 5, "scale": -1000}}]"#;
const SETTINGS: [&str; 3] = [
    "",
    "decimal.handling.mode=double\ntime.precision.mode=nanoseconds\nhstore.handling.mode=map",
    "decimal.handling.mode=string\ntime.precision.mode=isostring\ninterval.handling.mode=string\nbinary.handling.mode=hex",
];

fn properties(lines: &str) -> Result<Properties, String> {
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    Properties::parse(&pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect::<Vec<_>>())
}

#[test]
fn any_value_becomes_json_or_is_refused() {
    let scalars: Vec<ColumnType> = serde_json::from_str(TYPES).unwrap();
    let arrays = scalars.iter().map(|kind| ColumnType::Array(Box::new(kind.clone())));
    let kinds: Vec<_> = arrays.chain(scalars.clone()).collect();
    for properties in SETTINGS.map(|lines| properties(lines).unwrap()) {
        let converters: Vec<_> = kinds.iter().map(|kind| (kind, Converter::new(kind, &properties))).collect();
        // At the largest scale, a digit and its comma stand for a number of a thousand digits.
        Fuzz::new(2_000, samples::VALUES).allowing(5_000).bytes(|text| {
            let is_written = |(kind, converter): &&(&ColumnType, Converter)| {
                let mut json = Vec::new();
                let is_written = converter.write(&mut JsonWriter(&mut json), text).is_some();
                let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&json).is_ok();
                assert!(is_json || !is_written, "as {kind:?}: {}", json.escape_ascii());
                is_written
            };
            converters.iter().filter(is_written).count() > 0
        });
    }
}

#[test]
fn no_property_upsets_the_parser() {
    let settings = "message.key.columns=public\\.(a|b){1,2}.*:id,n;t:id\nunavailable.value.placeholder=hex:00ff\n\
        skipped.operations=t,d\ntransforms=u\ntransforms.u.type=io.debezium.transforms.ExtractNewRecordState\n\
        transforms.u.add.fields=op,source.ts_ms:at\nmoney.fraction.digits=4";
    Fuzz::new(3_000, [settings, SETTINGS[2]]).allowing(2_000).text(|lines| properties(lines).is_ok());
    assert!(properties("message.key.columns=(a|b){1,9999}:id").unwrap_err().contains("repeats too often"));
    let thousands: Vec<_> = (0..5_000).map(|number| format!(r"public\.table_{number}")).collect();
    assert!(properties(&format!(r"message.key.columns=\w{{1,63}}\.\w{{1,63}}:id;{}:id", thousands.join("|"))).is_ok());
}
