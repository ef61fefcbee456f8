//! Reading AWS's failures, and telling which are transient.

use aws_sdk_sts::config::http::HttpResponse;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};

/// A failed call to any service.
pub trait Failure: ProvideErrorMetadata + std::error::Error + 'static {
    /// `None` if no reply came.
    fn status(&self) -> Option<u16>;

    fn has_code(&self, code: &str) -> bool {
        self.code() == Some(code)
    }

    /// Whether a DynamoDB table has other keys than the request gave. Only the service's words tell.
    fn is_about_keys(&self) -> bool {
        self.has_code("ValidationException") && self.message().is_some_and(|message| message.contains("key"))
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> Failure for SdkError<E, HttpResponse> {
    fn status(&self) -> Option<u16> {
        self.raw_response().map(|response| response.status().as_u16())
    }
}

/// Parts of codes, because each service has its own spelling: `Throttling`, `ThrottlingError`, `ThrottledException`.
const TRANSIENT: [&str; 10] = [
    "Concurrent",
    "Conflict",
    "InProgress",
    "Internal",
    "RequestLimit",
    "ServiceUnavailable",
    "SlowDown",
    "Throttl",
    "Throughput",
    "Timeout",
];

/// For a reply's own code, or that of one item within a reply.
pub fn is_transient_code(code: &str) -> bool {
    TRANSIENT.iter().any(|part| code.contains(part))
}

pub fn is_transient_reply(status: u16, code: &str) -> bool {
    !(300..500).contains(&status) || status == 429 || is_transient_code(code)
}
