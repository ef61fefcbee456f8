//! What the Lambda functions make of an event and its deadline.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tidegate_core::Report;

use super::logging::{LogFormat, start_logging};
use super::monitor::{flush_traces, write_metrics};
use crate::error::{ConfigError, Error};
use crate::options::Options;
use crate::options::values::identifier;
use crate::pipeline::Pipeline;

/// Kept back for closing sockets and posting the report.
const RETURN_MARGIN: Duration = Duration::from_millis(500);
/// Kept back from a window, for its metrics and traces.
const REPORTING_TIME: Duration = Duration::from_secs(3);
/// No invocation is this long, so a deadline below it counts from now, as `cargo lambda watch` sends it.
const LONGEST_INVOCATION: Duration = Duration::from_secs(24 * 3600);

pub struct Invocation {
    event: Value,
    started_at: DateTime<Utc>,
    ends_at: Instant,
}

impl Invocation {
    pub fn new(event: Value, deadline_ms: u64) -> Self {
        let (deadline, now) = (Duration::from_millis(deadline_ms), SystemTime::now().duration_since(UNIX_EPOCH));
        let left =
            if deadline < LONGEST_INVOCATION { deadline } else { deadline.saturating_sub(now.unwrap_or_default()) };
        let ends_at = Instant::now() + (left - RETURN_MARGIN.min(left / 10)).min(LONGEST_INVOCATION);
        Self { event, started_at: Utc::now(), ends_at }
    }

    /// The same deadline, for an event that has been taken out of another.
    pub fn for_event(&self, event: Value) -> Self {
        Self { event, ..*self }
    }

    pub fn time_left(&self) -> Duration {
        self.ends_at.saturating_duration_since(Instant::now())
    }

    pub fn time_for_a_window(&self) -> Duration {
        let left = self.time_left();
        left - REPORTING_TIME.min(left / 20)
    }

    /// For a command: the event's `window` shortens it, and the option of that name does not.
    pub fn time_asked_for(&self, pipeline: &Pipeline) -> Duration {
        let asked = pipeline.config.window.filter(|_| !self.find("window").is_null());
        self.time_for_a_window().min(asked.unwrap_or(Duration::MAX))
    }

    /// Refuses any key beside `command` but these, `pipeline` and `window`.
    pub fn check_keys(&self, known: &[&str]) -> Result<(), Error> {
        let known = [known, &["command", "pipeline", "window"]].concat();
        let given = if self.event["command"].is_null() { &self.event["detail"] } else { &self.event };
        let Some(unknown) =
            given.as_object().into_iter().flat_map(Map::keys).find(|key| !known.contains(&key.as_str()))
        else {
            return Ok(());
        };
        let reason = format!("this command takes {}. Nothing was changed", known.join(", "));
        Err(ConfigError::Invalid { origin: format!("the event's `{unknown}`"), reason }.into())
    }

    /// Empty if the event names none. An empty list is more likely a script's mistake than a wish for all tables.
    pub fn tables(&self) -> Result<Vec<String>, Error> {
        match self.read::<Option<Vec<String>>>("tables")? {
            Some(tables) if tables.is_empty() => {
                let reason = "it is empty. For the whole pipeline, leave it out".to_owned();
                Err(ConfigError::Invalid { origin: "the event's `tables`".to_owned(), reason }.into())
            }
            tables => Ok(tables.unwrap_or_default()),
        }
    }

    /// `plan` says what would be destroyed.
    pub fn require_yes(&self, plan: &str) -> Result<(), Error> {
        match self.read("yes")? {
            Some(true) => Ok(()),
            _ => {
                Err(ConfigError::Unsupported(format!("{plan} Nothing was changed; add \"yes\": true to go ahead"))
                    .into())
            }
        }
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

    /// `pipeline` is absent if the configuration is wrong, and `report` if the window's caller does not have it.
    pub async fn write_metrics(&self, pipeline: Option<&Pipeline>, report: Option<&Report>, has_failed: bool) {
        let salvaged = match pipeline {
            Some(_) => None,
            None => salvage(self.find("pipeline").as_str()).await,
        };
        let parts = pipeline.or(salvaged.as_ref()).map(Pipeline::parts).unwrap_or_default();
        // The report of several pipelines is their sum.
        let report = report.filter(|_| parts.len() == 1);
        for part in &parts {
            write_metrics(&part.config, self.started_at, report, has_failed, self.time_left()).await;
        }
    }

    /// Nothing runs between invocations, so whatever is still to be sent must go now.
    pub async fn finish(&self) {
        flush_traces(self.time_left()).await;
    }

    /// Logs a failure, and returns its type and message for Lambda.
    pub fn failure(error: &Error) -> (String, String) {
        eprintln!("{}", json!({ "level": "ERROR", "message": error.to_string(), "code": error.code() }));
        (if error.is_configuration() { "ConfigurationError" } else { "WindowFailed" }.to_owned(), error.to_string())
    }

    fn find(&self, key: &str) -> &Value {
        if self.event[key].is_null() { &self.event["detail"][key] } else { &self.event[key] }
    }
}

/// For a configuration that was refused: those of its variables that metrics need, as far as each is valid.
async fn salvage(id: Option<&str>) -> Option<Pipeline> {
    let variables = ["id", "metrics", "checkpoint", "source"]
        .map(|option| (option, std::env::var(format!("TIDEGATE_{}", option.to_uppercase())).ok()));
    let named = ("id", id.and_then(|id| identifier(id).ok()));
    let mut options = Options::new();
    for (option, text) in variables.into_iter().chain([named]) {
        let Some(more) = text.and_then(|text| options.clone().with(option, &text).ok()) else { continue };
        if Pipeline::new(more.clone()).await.is_ok() {
            options = more;
        }
    }
    Pipeline::new(options).await.ok()
}
