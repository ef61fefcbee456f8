#[cfg(feature = "aws")]
pub mod dynamodb;
pub mod sqlite;
