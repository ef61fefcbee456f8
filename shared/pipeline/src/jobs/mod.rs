//! What the command and the functions do with a pipeline, beyond its windows.

pub mod access;
pub mod compat;
pub mod doctor;
pub mod health;
pub mod inspect;
pub mod invocation;
pub mod lake;
pub mod logging;
pub mod monitor;
pub mod resync;
pub mod roles;
mod run;
pub mod scale_out;
pub mod scheduled;
pub mod status;
pub mod table_status;
