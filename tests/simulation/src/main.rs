//! The real window, lake, compactor and file target, over servers in memory, in paused time. One seed decides the
//! set-up, the writes and the faults.
//!
//! The servers keep the promises that the real ones make and no more, so whatever the auditor finds is the product's.

mod audit;
mod bucket;
mod checkpoints;
mod compactor;
mod database;
mod flaws;
mod operator;
mod process;
mod readers;
mod runtime;
mod scenario;
mod search;
mod source;
mod system;
mod target;
mod tests;
mod worker;
mod world;
