//! What every adapter that calls AWS shares: the SDK's settings, what its errors mean, and IAM logins.

mod codes;
mod error;
mod logins;
mod settings;

pub use codes::{Failure, is_transient_code};
pub use error::AwsError;
pub use logins::msk_token;
pub use settings::{Aws, Keys};
