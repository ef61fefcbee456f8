//! Serving the routes of a tool that tidegate replaces.

use std::time::Duration;

use axum::Router;
use tidegate_core::window;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, wiring};
use crate::error::{ConfigError, Error};
use crate::jobs::health::is_set_up;
use crate::pipeline::Pipeline;

const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// Tells a health route whether a change that is made now will be delivered.
pub struct Watch {
    pipelines: Vec<Config>,
    has_begun: OnceCell<()>,
}

impl Watch {
    pub fn of(pipeline: &Pipeline) -> Self {
        Self { pipelines: pipeline.parts().into_iter().map(|part| part.config).collect(), has_begun: OnceCell::new() }
    }

    /// Once true it stays so, because `run` ends if a position is lost.
    pub async fn has_begun(&self) -> bool {
        let check = || async {
            for config in &self.pipelines {
                let store = wiring::checkpoints(config).await.map_err(drop)?;
                // There is no checkpoint until set-up has begun.
                window::read_without_tables(&*store, &config.id).await.ok().filter(is_set_up).ok_or(())?;
            }
            Ok::<_, ()>(())
        };
        self.has_begun.get_or_try_init(check).await.is_ok()
    }

    /// The last error of each pipeline that is failing while the others go on.
    #[cfg(all(feature = "mongo", feature = "nats"))]
    pub async fn failures(&self) -> std::collections::BTreeMap<String, String> {
        let mut failures = std::collections::BTreeMap::new();
        for config in self.pipelines.iter().filter(|_| self.pipelines.len() > 1) {
            let saved = async { window::read_without_tables(&*wiring::checkpoints(config).await?, &config.id).await };
            let error = saved.await.ok().and_then(|saved| saved.checkpoint.last_error);
            failures.extend(error.map(|error| (config.id.clone(), error.message)));
        }
        failures
    }
}

/// Serves `routes` for as long as `work` takes.
pub async fn serving<T>(
    pipeline: &Pipeline,
    routes: Router,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let Some(address) = &pipeline.config.foreign_address else { return work.await };
    let refused = |cause| {
        ConfigError::Unsupported(format!(
            "cannot listen on {address}: {cause}. Give --listen another address, or `off`"
        ))
    };
    let (listener, done) = (TcpListener::bind(address).await.map_err(refused)?, CancellationToken::new());
    tracing::info!("listening on http://{}", listener.local_addr().map_err(refused)?);
    let server = axum::serve(listener, routes).with_graceful_shutdown(done.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());
    let outcome = work.await;
    done.cancel();
    drop(tokio::time::timeout(LAST_ANSWERS, server).await);
    outcome
}
