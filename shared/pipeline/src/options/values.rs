//! The kinds of value that options take. Each error says how to write one.

use std::time::Duration;

use tidegate_core::window::OnTableError;
use tidegate_core::{Adoption, PartitionDrop, SnapshotMode};
use tracing::level_filters::LevelFilter;

pub fn identifier(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match text.len() <= 100 && text.split('.').all(|part| !part.is_empty()) && text.chars().all(is_allowed) {
        true => Ok(text.to_owned()),
        false => Err("use up to 100 letters, digits, `_` and `-`, with single dots between them if you like".into()),
    }
}

pub fn duration_from(text: &str, least: Duration) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration > Duration::from_secs(366 * 86_400) => Err("the most is a year".into()),
        Ok(duration) if duration >= least => Ok(duration),
        Ok(_) => Err(format!("the least is {}", humantime::format_duration(least))),
        Err(_) => Err(format!("`{text}` is not a duration with a unit, such as 500ms, 55s or 10m")),
    }
}

/// `None` for ever.
pub fn retention(text: &str) -> Result<Option<Duration>, String> {
    match humantime::parse_duration(text) {
        _ if text.eq_ignore_ascii_case("forever") => Ok(None),
        Ok(duration) => Ok(Some(duration)),
        Err(_) => Err(format!("`{text}` is neither `forever` nor a duration with a unit, such as 12h or 30d")),
    }
}

pub fn count(text: &str) -> Result<u64, String> {
    text.replace('_', "")
        .parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| format!("`{text}` is not a whole number above 0"))
}

pub fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text)
        .ok()
        .filter(|&size| size > 0)
        .ok_or_else(|| format!("`{text}` is not a size, such as 64MiB or 1000000"))
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

pub fn adoption(text: &str) -> Result<Adoption, String> {
    match switch(text) {
        Ok(true) => Ok(Adoption::Anything),
        Ok(false) => Ok(Adoption::Nothing),
        Err(_) if text.eq_ignore_ascii_case("foreign") => Ok(Adoption::Foreign),
        Err(_) => Err(format!("`{text}` is neither true nor false, nor foreign")),
    }
}

pub fn snapshot_mode(text: &str) -> Result<SnapshotMode, String> {
    match text.to_ascii_lowercase().as_str() {
        "initial" => Ok(SnapshotMode::Initial),
        "never" => Ok(SnapshotMode::Never),
        _ => Err(format!("`{text}` is neither initial nor never")),
    }
}

pub fn on_table_error(text: &str) -> Result<OnTableError, String> {
    match text.to_ascii_lowercase().as_str() {
        "stop" => Ok(OnTableError::Stop),
        "pause" => Ok(OnTableError::Pause),
        _ => Err(format!("`{text}` is neither stop nor pause")),
    }
}

pub fn partition_drop(text: &str) -> Result<PartitionDrop, String> {
    match text.to_ascii_lowercase().as_str() {
        "delete" => Ok(PartitionDrop::Delete),
        "keep" => Ok(PartitionDrop::Keep),
        _ => Err(format!("`{text}` is neither delete nor keep")),
    }
}

/// `None` for never.
pub fn period(text: &str) -> Result<Option<Duration>, String> {
    if switch(text) == Ok(false) { Ok(None) } else { duration_from(text, Duration::from_millis(1)).map(Some) }
}

pub fn log_level(text: &str) -> Result<LevelFilter, String> {
    let level = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    level.parse().map_err(|_| format!("`{text}` is none of off, error, warn, info, debug and trace"))
}

/// `None` for no Iceberg tables.
pub fn freshness(text: &str) -> Result<Option<Duration>, String> {
    if text != "0" && switch(text) == Ok(false) {
        return Ok(None);
    }
    duration_from(text, Duration::ZERO)
        .map(Some)
        .map_err(|reason| format!("{reason}. For no Iceberg tables, write `off`"))
}

pub fn iceberg_version(text: &str) -> Result<u8, String> {
    let version = text.trim_start_matches(['v', 'V']).parse().ok().filter(|version| [2, 3].contains(version));
    version.ok_or_else(|| format!("`{text}` is neither 2 nor 3"))
}
