//! The files and messages of the tools that tidegate replaces. The lake and the brokers do not know these tools.

pub mod librarian_archive;
pub mod messages;
pub mod pg_cdc;
