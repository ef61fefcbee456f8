//! pg-cdc: its lake, its names on Postgres, and its file.

mod file;
mod format;

pub use self::file::translate;
pub use self::format::{KEYS, PgCdc};
