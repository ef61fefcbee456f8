//! The commands and routes of the tools that tidegate replaces.

pub mod librarian;
#[cfg(all(feature = "mongo", feature = "nats"))]
mod nats_connector;
mod routes;

use tidegate_core::Report;

use crate::compat;
use crate::connectors::downcast;
use crate::error::Error;
use crate::pipeline::Pipeline;

/// Runs it until it is stopped, serving the routes of the tool whose format it has. `None` if that has none.
pub async fn run_with_foreign_routes(pipeline: &Pipeline) -> Option<Result<Report, Error>> {
    let format = &*pipeline.config.format;
    #[cfg(all(feature = "mongo", feature = "nats"))]
    if downcast::<compat::nats_connector::Connector>(format).is_some() {
        return Some(Box::pin(nats_connector::run(pipeline)).await);
    }
    downcast::<compat::librarian::Librarian>(format)?;
    Some(Box::pin(librarian::replicate(pipeline)).await)
}
