//! What the Lambda functions make of an event and its deadline.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{ConfigError, Error};
use crate::logging::{LogFormat, start_logging};
use crate::{Options, Pipeline};

/// Kept back for closing sockets and posting the report.
const RETURN_MARGIN: Duration = Duration::from_millis(500);
/// No invocation is this long, so a deadline below it counts from now, as `cargo lambda watch` sends it.
const LONGEST_INVOCATION: Duration = Duration::from_secs(24 * 3600);

pub struct Invocation {
    event: Value,
    ends_at: Instant,
}

impl Invocation {
    pub fn new(event: Value, deadline_ms: u64) -> Self {
        let (deadline, now) = (Duration::from_millis(deadline_ms), SystemTime::now().duration_since(UNIX_EPOCH));
        let left =
            if deadline < LONGEST_INVOCATION { deadline } else { deadline.saturating_sub(now.unwrap_or_default()) };
        Self { event, ends_at: Instant::now() + (left - RETURN_MARGIN.min(left / 10)).min(LONGEST_INVOCATION) }
    }

    pub fn time_left(&self) -> Duration {
        self.ends_at.saturating_duration_since(Instant::now())
    }

    /// A key at the event's top level, or under EventBridge's `detail`.
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Result<T, Error> {
        let invalid = |cause: serde_json::Error| ConfigError::Invalid {
            origin: format!("the event's `{key}`"),
            reason: cause.to_string(),
        };
        Ok(T::deserialize(self.find(key)).map_err(invalid)?)
    }

    /// From the `TIDEGATE_*` variables and the event. It starts the logs too.
    pub async fn pipeline(&self) -> Result<Pipeline, Error> {
        let mut options = Options::from_environment()?;
        // A scheduled event has an `id` and a `source` of its own, so only these two keys set options.
        for (key, option) in [("pipeline", "id"), ("window", "window")] {
            match self.find(key) {
                Value::Null => {}
                Value::String(text) => options = options.with(option, text)?,
                other => options = options.with(option, &other.to_string())?,
            }
        }
        let pipeline = Pipeline::new(options).await?;
        start_logging(&pipeline, LogFormat::Json);
        Ok(pipeline)
    }

    /// Logs a failure, and returns its type and message for Lambda.
    pub fn failure(error: &Error) -> (String, String) {
        eprintln!("{}", json!({ "level": "ERROR", "message": error.to_string() }));
        (if error.is_configuration() { "ConfigurationError" } else { "WindowFailed" }.to_owned(), error.to_string())
    }

    fn find(&self, key: &str) -> &Value {
        if self.event[key].is_null() { &self.event["detail"][key] } else { &self.event[key] }
    }
}
