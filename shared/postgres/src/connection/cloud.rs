//! What a login needs from a cloud. The program that embeds this crate supplies it.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::Result;

#[async_trait]
pub trait Cloud: Send + Sync {
    /// A password for `auth=rds-iam`. It soon expires, so each connection asks for its own.
    async fn login_token(&self, server: &str, user: &str) -> Result<String>;

    /// The content of an `s3://` object, or `None` if there is none.
    async fn object(&self, url: &str) -> Result<Option<Arc<[u8]>>>;
}
