//! Comparing a table with its source in bounded memory, for the audit and for repairs.
//!
//! A range of the source is held as keys and hashes, and the lake's rows are played over it, oldest first. Where both
//! sides sort keys alike, that also shows the rows that only the lake has. Otherwise a second phase goes through the
//! lake's keys, and looks them up in the source.

mod alignment;
mod digest;
mod filter;
mod listing;
mod plan;
mod range;
mod scan;
mod search;
mod suspects;

pub use self::alignment::Alignment;
pub use self::filter::Filter;
pub use self::listing::KnownBounds;
pub use self::search::search;
pub use self::suspects::Suspects;
