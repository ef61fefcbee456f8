//! After DDL the lake equals the source, and only the rows that the log cannot explain are read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use num_bigint::BigInt;
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_core::Status;

use crate::player::Player;
use crate::recording::{self, Recording, Table};
use crate::wiring::LakePipeline;

#[derive(Deserialize)]
struct Case {
    options: BTreeMap<String, String>,
    table: String,
    compared_rows: u64,
    snapshot_rows: u64,
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lake_follows_every_case_of_ddl() {
    recording::check_each(recording::read("ddl"), lake_follows).await;
}

async fn lake_follows(Recording { case, windows, source, .. }: Recording<Case>) {
    let source = source.unwrap();
    let player = Player::new().await;
    let pipeline = LakePipeline::new(&player.url(), &case.options).await;
    let mut read = Vec::new();
    for exchanges in windows {
        let report = player.play(exchanges, pipeline.drain()).await.unwrap();
        assert_eq!(report.status, Status::CaughtUp);
        read.push((report.compared_rows, report.snapshot_rows));
    }
    assert_eq!(read[1..], [(case.compared_rows, case.snapshot_rows)], "rows compared and loaded after the DDL");

    pipeline.compact().await;
    let lake = read_table(&pipeline.root(), &format!("public.{}", case.table));
    assert_eq!(lake.columns, source.columns);
    assert_eq!(sorted(lake.rows), sorted(source.rows));
}

fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(Value::to_string);
    rows
}

/// The manifest's columns and the base files' rows, read with none of the lake's own code.
fn read_table(root: &Path, table: &str) -> Table {
    let manifest: Value = serde_json::from_slice(&fs::read(root.join("manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest["tables"][table]["status"], "active");
    let described = manifest["schemas"][table]["columns"].as_array().unwrap();
    let columns: Vec<_> = described.iter().map(|column| column["name"].as_str().unwrap().to_owned()).collect();
    let mut rows = Vec::new();
    for path in manifest["tables"][table]["base_files"].as_array().unwrap() {
        for row in SerializedFileReader::new(File::open(root.join(path.as_str().unwrap())).unwrap()).unwrap() {
            let cells = row.unwrap().into_columns().into_iter().filter(|(name, _)| name != "__exact");
            let (names, fields): (Vec<_>, Vec<_>) = cells.unzip();
            assert_eq!(names, columns);
            rows.push(fields.iter().map(exact).collect());
        }
    }
    Table { columns, rows }
}

/// In the form that the generator gives a value from Postgres.
fn exact(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(value) => json!(value),
        Field::Int(value) => json!(value),
        Field::Long(value) => json!(value),
        Field::Str(value) => json!(value),
        Field::Double(value) => json!({ "float": faster_hex::hex_string(&value.to_be_bytes()) }),
        Field::Bytes(value) => json!({ "bytes": value.data() }),
        Field::Decimal(value) => {
            json!({ "unscaled": BigInt::from_signed_bytes_be(value.data()).to_string(), "scale": value.scale() })
        }
        Field::Date(days) => json!({ "date": days }),
        Field::TimeMicros(micros) => json!({ "time": micros }),
        Field::TimestampMicros(micros) => json!({ "timestamp": micros }),
        Field::ListInternal(list) => list.elements().iter().map(exact).collect(),
        other => panic!("no case was to have a value like {other:?}"),
    }
}
