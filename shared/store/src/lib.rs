//! Where tidegate keeps things: blobs, checkpoints and catalogs.

mod blobs;
mod checkpoints;
#[cfg(feature = "aws")]
mod glue;
#[cfg(feature = "aws")]
mod glue_listing;
#[cfg(feature = "aws")]
mod glue_schemas;
mod rest;
#[cfg(feature = "aws")]
mod secrets;

pub use blobs::folder::Folder;
#[cfg(feature = "gcs")]
pub use blobs::gcs::Gcs;
pub use checkpoints::sqlite::Sqlite;
pub use rest::{Login, ReadSecret, Rest, RestSettings, StorageDefaults};
#[cfg(feature = "aws")]
pub use {
    blobs::s3::S3, checkpoints::dynamodb::DynamoDb, glue::Glue, glue_listing::ListedTable, glue_listing::glue_tables,
    glue_schemas::GlueSchemas, glue_schemas::NewSchema, glue_schemas::SchemaVersion, secrets::secret,
};

/// Runs file work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
