pub mod folder;
#[cfg(feature = "aws")]
pub mod s3;
