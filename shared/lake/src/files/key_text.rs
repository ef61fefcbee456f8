//! Reading [keys](super::key) back, as the text that Postgres would give for their values.

use arrow_array::types::{Decimal128Type, DecimalType};
use tidegate_core::value::{MICROS_PER_DAY, civil_from_days, to_hex};

use super::key::{END_OF_LIST, NULL_KEY, PRESENT, SIGN};
use crate::types::LakeType;

/// Whether the key starts with a NULL, or with the text of a value that its column cannot hold.
pub fn is_stand_in(key: &[u8]) -> bool {
    key.first() != Some(&PRESENT)
}

/// The same for any of its columns.
pub fn has_stand_in(mut key: &[u8], kinds: &[LakeType]) -> bool {
    kinds.iter().any(|kind| is_stand_in(key) || read_column(&mut key, kind, &mut String::new()).is_none())
}

/// Each column's value, if it is not NULL. `None` for a key that has been cut short.
pub fn key_texts(mut key: &[u8], kinds: &[LakeType]) -> Option<Vec<Option<String>>> {
    let text = |kind| {
        let (is_null, mut text) = (key.starts_with(NULL_KEY), String::new());
        read_column(&mut key, kind, &mut text).map(|()| (!is_null).then_some(text))
    };
    kinds.iter().map(text).collect()
}

/// A key's values for people. One that has been cut short ends in an ellipsis.
pub fn display_key(mut key: &[u8], kinds: &[LakeType]) -> Vec<String> {
    let mut values = Vec::new();
    for kind in kinds {
        let mut text = if key.starts_with(NULL_KEY) { "NULL" } else { "" }.to_owned();
        let is_whole = read_column(&mut key, kind, &mut text).is_some();
        values.push(if is_whole { text } else { text + "…" });
        if !is_whole {
            break;
        }
    }
    values
}

fn read_column(key: &mut &[u8], kind: &LakeType, out: &mut String) -> Option<()> {
    let kind = if *key.split_off_first()? == PRESENT { kind } else { &LakeType::Text };
    read_value(key, kind, out)
}

fn read_value(key: &mut &[u8], kind: &LakeType, out: &mut String) -> Option<()> {
    let mut bits = || Some(u64::from_be_bytes(key.split_off(..8)?.try_into().ok()?) ^ SIGN);
    let text = match kind {
        LakeType::Bool => if *key.split_off_first()? == 1 { "t" } else { "f" }.to_owned(),
        LakeType::Int | LakeType::Long => (bits()? as i64).to_string(),
        LakeType::Float | LakeType::Double => {
            let number = bits().map(|bits| f64::from_bits(if bits & SIGN == 0 { bits } else { !(bits ^ SIGN) }))?;
            let text = if *kind == LakeType::Float { (number as f32).to_string() } else { number.to_string() };
            text.replace("inf", "Infinity")
        }
        LakeType::Date => {
            let days = bits()? as i64;
            infinity(days, i32::MAX.into()).unwrap_or_else(|| moment(days, ""))
        }
        LakeType::Time => time(bits()? as i64),
        LakeType::Timestamp | LakeType::TimestampTz => {
            let (micros, zone) = (bits()? as i64, if *kind == LakeType::Timestamp { "" } else { "+00" });
            let of_day = format!(" {}{zone}", time(micros.rem_euclid(MICROS_PER_DAY)));
            infinity(micros, i64::MAX).unwrap_or_else(|| moment(micros.div_euclid(MICROS_PER_DAY), &of_day))
        }
        &LakeType::Decimal { precision, scale } => {
            let unscaled = i128::from_be_bytes(key.split_off(..16)?.try_into().ok()?) ^ i128::MIN;
            Decimal128Type::format_decimal(unscaled, precision, scale as i8)
        }
        LakeType::Uuid => uuid::Uuid::from_slice(key.split_off(..16)?).ok()?.to_string(),
        LakeType::Text | LakeType::Binary => return read_bytes(key, *kind == LakeType::Binary, out),
        LakeType::List(element) => return read_list(key, element, out),
    };
    out.push_str(&text);
    Some(())
}

fn infinity(value: i64, greatest: i64) -> Option<String> {
    (value.unsigned_abs() == greatest as u64).then(|| if value < 0 { "-infinity" } else { "infinity" }.to_owned())
}

fn moment(days: i64, of_day: &str) -> String {
    let (year, month, day) = civil_from_days(days);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{month:02}-{day:02}{of_day}{era}")
}

fn time(micros: i64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn read_bytes(key: &mut &[u8], in_hex: bool, out: &mut String) -> Option<()> {
    let mut bytes = Vec::new();
    let is_whole = loop {
        match key.split_off_first() {
            Some(0) if key.split_off_first() != Some(&1) => break Some(()),
            Some(&byte) => bytes.push(byte),
            None => break None,
        }
    };
    out.push_str(&if in_hex { format!("\\x{}", to_hex(&bytes)) } else { String::from_utf8_lossy(&bytes).into_owned() });
    is_whole
}

fn read_list(key: &mut &[u8], element: &LakeType, out: &mut String) -> Option<()> {
    out.push('{');
    let mut separator = "";
    loop {
        let (mark, mut text) = (*key.split_off_first()?, String::new());
        if mark == END_OF_LIST {
            out.push('}');
            return Some(());
        }
        out.push_str(std::mem::replace(&mut separator, ","));
        if mark != PRESENT {
            out.push_str("NULL");
            continue;
        }
        let is_whole = read_value(key, element, &mut text);
        let is_plain = !text.is_empty() && !text.eq_ignore_ascii_case("null");
        match is_plain && !text.contains(|c: char| c.is_whitespace() || "{},\"\\".contains(c)) {
            true => out.push_str(&text),
            false => out.push_str(&format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))),
        }
        is_whole?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, RecordBatch, StringArray};

    use super::*;
    use crate::files::Keys;
    use crate::files::column::ColumnBuilder;

    #[test]
    fn a_key_reads_back_as_postgres_wrote_it() {
        let cases = [
            (LakeType::Bool, "f"),
            (LakeType::Double, "-Infinity"),
            (LakeType::Date, "0044-03-15 BC"),
            (LakeType::Date, "-infinity"),
            (LakeType::Time, "00:00:10"),
            (LakeType::Timestamp, "1969-12-31 23:59:59.5"),
            (LakeType::TimestampTz, "0001-01-01 00:00:00.000001+00 BC"),
            (LakeType::List(LakeType::Text.into()), r#"{a,"","null",NULL,"b \"c\\"}"#),
        ];
        for (kind, text) in cases {
            let mut column = ColumnBuilder::new(kind.field("", 0).data_type());
            column.append(text.as_bytes()).unwrap();
            let columns: [(_, ArrayRef); 2] = [("k", column.finish()), ("__exact", Arc::new(StringArray::new_null(1)))];
            let keys = Keys::of(&RecordBatch::try_from_iter(columns).unwrap(), &[0], 1);
            assert_eq!(key_texts(keys.get(0), &[kind]), Some(vec![Some(text.to_owned())]));
        }
    }
}
