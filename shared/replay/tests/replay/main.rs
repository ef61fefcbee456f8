//! The Debezium corpus and the DDL cases, from the recordings in `tests/fixtures/recorded`.
//!
//! All but the server is real: the Postgres source from its socket up, the window, and the target.

#![cfg(test)]

mod ddl;
mod debezium;
mod player;
mod recording;
mod records;
mod wiring;
