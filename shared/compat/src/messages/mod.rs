//! The other tools' message formats.
