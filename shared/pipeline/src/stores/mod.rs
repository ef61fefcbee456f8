//! Opens the places that hold files, checkpoints, catalogs and secrets. Nothing here connects until it is used.

#[cfg_attr(not(feature = "aws"), path = "no_aws.rs")]
pub mod aws;
#[cfg(feature = "aws")]
mod glue_schemas;
mod open;
mod probe;
mod rest;
pub mod secrets;

pub use self::open::{blobs, checkpoints, lake, read_yaml};
pub use self::probe::{check_writable, check_writing};
pub use self::rest::rest_catalog;
