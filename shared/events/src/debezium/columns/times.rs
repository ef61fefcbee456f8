//! Dates, times and intervals in Debezium's forms.

use tidegate_core::value::{self, Extended, MICROS_PER_DAY, civil_from_days};

use crate::connect::Writer;
use crate::json::JsonBuffer;

/// What Debezium writes for infinite timestamps, in milliseconds: the JDBC driver's own markers.
const INFINITY_MILLIS: (i128, i128) = (9_223_372_036_825_200, -9_223_372_036_832_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
    Iso,
}

impl Unit {
    fn write(self, out: &mut impl Writer, micros: i128) {
        match self {
            Self::Millis => out.integer(micros.div_euclid(1000)),
            Self::Nanos => out.integer(micros * 1000),
            Self::Micros | Self::Iso => out.integer(micros),
        }
    }
}

pub fn date(out: &mut impl Writer, text: &[u8], as_text: bool) -> Option<()> {
    match value::date(text)? {
        Extended::Finite(days) if as_text => zoned(out, |out| iso_date(out, days.into())),
        _ if as_text => out.string(std::str::from_utf8(text).ok()?),
        Extended::Finite(days) => out.integer(days),
        Extended::Infinity => out.integer(i32::MAX),
        Extended::NegativeInfinity => out.integer(i32::MIN),
    }
    Some(())
}

pub fn time(out: &mut impl Writer, text: &[u8], unit: Unit) -> Option<()> {
    let micros = value::time(text)?;
    if unit == Unit::Iso {
        zoned(out, |out| iso_time(out, micros, None))
    } else {
        unit.write(out, micros.into())
    }
    Some(())
}

pub fn time_with_zone(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    value::time_with_zone(text).map(|micros| zoned(out, |out| iso_time(out, micros, None)))
}

/// `digits` pads the fraction of an ISO form; otherwise that is as short as it can be.
pub fn timestamp(out: &mut impl Writer, text: &[u8], unit: Unit, digits: Option<u8>) -> Option<()> {
    match (value::timestamp(text)?, unit) {
        (Extended::Finite(micros), Unit::Iso) => zoned(out, |out| {
            iso_date(out, micros.div_euclid(MICROS_PER_DAY.into()) as i64);
            out.push(b'T');
            iso_time(out, micros.rem_euclid(MICROS_PER_DAY.into()) as i64, digits);
        }),
        (_, Unit::Iso) => out.string(std::str::from_utf8(text).ok()?),
        (Extended::Finite(micros), _) => unit.write(out, micros),
        (Extended::Infinity, Unit::Nanos) => out.integer(i64::MAX),
        (Extended::NegativeInfinity, Unit::Nanos) => out.integer(i64::MIN),
        (Extended::Infinity, _) => unit.write(out, INFINITY_MILLIS.0 * 1000),
        (Extended::NegativeInfinity, _) => unit.write(out, INFINITY_MILLIS.1 * 1000),
    }
    Some(())
}

fn zoned(out: &mut impl Writer, write: impl FnOnce(&mut Vec<u8>)) {
    out.plain_string(|text| {
        write(text);
        text.push(b'Z');
    });
}

fn pair(number: i64) -> [u8; 2] {
    [b'0' + number as u8 / 10, b'0' + number as u8 % 10]
}

fn iso_date(out: &mut Vec<u8>, days: i64) {
    let (year, month, day) = civil_from_days(days);
    match year {
        0..=9999 => out.extend_from_slice([year / 100, year % 100].map(pair).as_flattened()),
        _ => out.formatted(format_args!("{year:+05}")),
    }
    let ([m1, m2], [d1, d2]) = (pair(month.into()), pair(day.into()));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

fn iso_time(out: &mut Vec<u8>, micros: i64, digits: Option<u8>) {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let [[h1, h2], [m1, m2], [s1, s2]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(pair);
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2, b'.']);
    let point = out.len() - 1;
    out.extend_from_slice([fraction / 10_000, fraction / 100 % 100, fraction % 100].map(pair).as_flattened());
    while out.len() > point + 1 + usize::from(digits.unwrap_or(0)) && out.ends_with(b"0") {
        out.pop();
    }
    if out.len() == point + 1 {
        out.pop();
    }
}

pub fn interval(out: &mut impl Writer, text: &[u8], as_text: bool) -> Option<()> {
    const MICROS_PER_MONTH: i128 = 2_629_800_000_000;
    let text = std::str::from_utf8(text).ok()?;
    match (text, as_text) {
        ("infinity" | "-infinity", true) => out.string(text),
        ("infinity", false) => out.integer(i64::MAX),
        ("-infinity", false) => out.integer(i64::MIN),
        (_, false) => {
            let (months, days, micros) = interval_parts(text)?;
            out.integer(months * MICROS_PER_MONTH + days * i128::from(MICROS_PER_DAY) + micros);
        }
        (_, true) => {
            let (months, days, micros) = interval_parts(text)?;
            let (minutes, micros) = (micros / 60_000_000, micros % 60_000_000);
            let seconds = format!(
                "{}{}.{:06}",
                if micros < 0 { "-" } else { "" },
                micros.abs() / 1_000_000,
                micros.abs() % 1_000_000
            );
            let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
            let (years, months) = (months / 12, months % 12);
            let (hours, minutes) = (minutes / 60, minutes % 60);
            out.plain_string(|text| {
                text.formatted(format_args!("P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"))
            });
        }
    }
    Some(())
}

/// Months, days and microseconds of `-1 years -2 mons +3 days -04:05:06.5`.
fn interval_parts(text: &str) -> Option<(i128, i128, i128)> {
    let number = |text: &str| text.parse::<i64>().ok().map(i128::from);
    let [mut months, mut days, mut micros] = [0; 3];
    let mut words = text.split(' ');
    while let Some(word) = words.next() {
        if let Some((hours, rest)) = word.trim_start_matches(['+', '-']).split_once(':') {
            let size = number(hours)? * 3_600_000_000 + i128::from(value::time(format!("0:{rest}").as_bytes())?);
            micros = if word.starts_with('-') { -size } else { size };
            continue;
        }
        match words.next()?.trim_end_matches('s') {
            "year" => months += number(word)? * 12,
            "mon" => months += number(word)?,
            "day" => days = number(word)?,
            _ => return None,
        }
    }
    Some((months, days, micros))
}
