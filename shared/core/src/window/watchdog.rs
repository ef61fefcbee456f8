//! Ends a window whose source has stopped answering. Its open connections would only wait, and show no error.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::clock::Clock;
use super::error::WindowError;
use crate::{Error, SourceConnector};

/// A source may be silent for longer while it is at work, so this only leads to a question on a new connection.
const SILENCE: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(15);
/// A quicker refusal, such as of a login, is an answer too.
const SLOW_FAILURE: Duration = Duration::from_secs(5);

pub async fn until_source_is_silent(source: Arc<dyn SourceConnector>, clock: &Clock) -> Error {
    loop {
        let heard_at = *clock.heard_at();
        sleep_until(heard_at + SILENCE).await;
        if *clock.heard_at() > heard_at {
            continue;
        }
        let asked_at = Instant::now();
        let has_answered = matches!(timeout(PATIENCE, source.gauge(None)).await, Ok(Ok(_)));
        if !has_answered && asked_at.elapsed() >= SLOW_FAILURE && *clock.heard_at() == heard_at {
            return WindowError::SourceSilent(source.address()).into();
        }
        *clock.heard_at() = Instant::now();
    }
}
