//! The text that Java gives to the values of Connect's logical types.

use chrono::DateTime;
use num_bigint::{BigInt, Sign};

use crate::connect::Schema;

const MILLIS_PER_DAY: i64 = 86_400_000;

/// Connect's own logical types. Debezium's are plain numbers and strings to a converter.
#[derive(Clone, Copy)]
pub enum Logical {
    Decimal { scale: i64 },
    Date,
    Time,
    Timestamp,
}

impl Logical {
    pub fn of(schema: &Schema) -> Option<Self> {
        match schema.name.as_deref()?.strip_prefix("org.apache.kafka.connect.data.")? {
            "Decimal" => Some(Self::Decimal { scale: parameter(schema, "scale").unwrap_or(0) }),
            "Date" => Some(Self::Date),
            "Time" => Some(Self::Time),
            "Timestamp" => Some(Self::Timestamp),
            _ => None,
        }
    }

    /// Since 1970.
    pub fn millis(self, value: i128) -> Option<i64> {
        let value = i64::try_from(value).ok()?;
        match self {
            Self::Date => value.checked_mul(MILLIS_PER_DAY),
            Self::Time | Self::Timestamp => Some(value),
            Self::Decimal { .. } => None,
        }
    }
}

pub fn parameter(schema: &Schema, wanted: &str) -> Option<i64> {
    schema.parameters.iter().find(|(name, _)| *name == wanted)?.1.parse().ok()
}

/// As `BigDecimal` prints it. `unscaled` is big-endian two's complement.
pub fn decimal(unscaled: &[u8], scale: i64) -> String {
    let number = BigInt::from_signed_bytes_be(unscaled);
    let sign = if number.sign() == Sign::Minus { "-" } else { "" };
    let digits = number.magnitude().to_string();
    let exponent = digits.len() as i64 - 1 - scale;
    match usize::try_from(scale) {
        Ok(0) => format!("{sign}{digits}"),
        Ok(scale) if exponent >= -6 => {
            let padded = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = padded.split_at(padded.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => {
            let (first, rest) = digits.split_at(1);
            let point = if rest.is_empty() { "" } else { "." };
            format!("{sign}{first}{point}{rest}E{exponent:+}")
        }
    }
}

/// As `java.util.Date` prints it in UTC.
pub fn date(millis: i64) -> Option<String> {
    formatted(millis, "%a %b %d %T UTC %Y")
}

/// Connect chooses the form by the value. It takes all before 1970 for a time of day; here that keeps its date.
pub fn header_date(millis: i64) -> Option<String> {
    match millis {
        0..MILLIS_PER_DAY => formatted(millis, "%T%.3fZ"),
        _ if millis % MILLIS_PER_DAY == 0 => formatted(millis, "%F"),
        _ => instant(millis),
    }
}

pub fn instant(millis: i64) -> Option<String> {
    formatted(millis, "%FT%T%.3fZ")
}

fn formatted(millis: i64, pattern: &str) -> Option<String> {
    Some(DateTime::from_timestamp_millis(millis)?.format(pattern).to_string())
}
