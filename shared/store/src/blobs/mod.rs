pub mod folder;
#[cfg(feature = "gcs")]
pub mod gcs;
#[cfg(feature = "aws")]
pub mod s3;

/// What a bucket's keys start with: nothing, or folders that each end with one slash.
#[cfg(any(feature = "aws", feature = "gcs"))]
fn key_prefix(prefix: &str) -> String {
    prefix.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect()
}
