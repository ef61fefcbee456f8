//! Whether a stream can take atomic batches, and switching them on in one that tidegate created.
//!
//! A server from before 2.12 cannot apply a batch, so none is sent while such a server is seen to hold a replica. They
//! are switched on only when every replica's server has been seen to be new enough, and only once, so that an operator
//! can switch them off for good.

use std::time::Duration;

use async_nats::jetstream::stream::ClusterInfo;
use serde::Deserialize;
use serde_json::Value;

use super::options::DUPLICATE_WINDOW;
use super::versions::{Version, versions_of};
use super::{Link, PORTION};
use crate::error::EventError;

const LEAST_VERSION: Version = Version(2, 12, 0);
const SETTING: &str = "allow_atomic";
/// In the stream's metadata.
const SWITCHED_ON_BEFORE: &str = "tidegate.allowed_atomic";
/// Fewer messages than this are not worth an attempt to change the stream.
const BACKLOG: usize = PORTION;
/// The server does not answer a request that the login may not make.
const LONGEST_UPDATE: Duration = Duration::from_secs(2);

/// What a window has found out so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Batching {
    Unknown,
    OnAtFirstBacklog,
    On,
    Off,
}

pub enum Support {
    On,
    /// With the stream's configuration as the server gave it, which may have fields that we do not know.
    CanBeSwitchedOn(Value),
    LeftToOperator,
    /// Names the server.
    TooOld(String),
}

#[derive(Deserialize)]
struct Described {
    config: Value,
    cluster: Option<ClusterInfo>,
}

impl Link {
    pub(super) async fn may_batch(&mut self, waiting: usize) -> bool {
        let has_backlog = waiting >= BACKLOG;
        let is_undecided = match self.batching {
            Batching::Unknown => waiting > 1,
            Batching::OnAtFirstBacklog => has_backlog,
            Batching::On | Batching::Off => false,
        };
        if is_undecided && !self.options.is_shared {
            self.batching = match self.support().await {
                Ok(Support::On) => Batching::On,
                Ok(Support::CanBeSwitchedOn(config)) if has_backlog => self.switch_on(config).await,
                Ok(Support::CanBeSwitchedOn(_)) => Batching::OnAtFirstBacklog,
                Ok(Support::LeftToOperator | Support::TooOld(_)) => Batching::Off,
                // The message's own fate will tell what is wrong.
                Err(_) => self.batching,
            };
            if self.batching == Batching::Off && has_backlog {
                tracing::info!("{} takes messages only one by one; `tidegate doctor` says why", self.broker);
            }
        }
        self.batching == Batching::On
    }

    pub(super) async fn switch_on_in_new_stream(&mut self) {
        if !self.options.is_shared
            && let Ok(Support::CanBeSwitchedOn(config)) = self.support().await
        {
            self.batching = self.switch_on(config).await;
        }
    }

    pub(super) async fn support(&self) -> Result<Support, EventError> {
        let described =
            self.context.request(format!("STREAM.INFO.{}", self.options.name), &serde_json::Map::new()).await;
        let Described { config, cluster } =
            described.map_err(|error| self.unavailable("asking for the stream", &error))?;
        // The leader states its version here, from 2.11 on.
        let leader = config["metadata"]["_nats.ver"].as_str().and_then(Version::parse);
        if leader < Some(LEAST_VERSION) {
            return Ok(Support::TooOld("its server".to_owned()));
        }
        let followers: Vec<_> = cluster.into_iter().flat_map(|it| it.replicas).map(|peer| peer.name).collect();
        let versions = versions_of(&followers, &self.servers, &self.client.server_info()).await;
        if let Some((name, _)) = versions.iter().find(|(_, version)| **version < LEAST_VERSION) {
            return Ok(Support::TooOld(format!("server {name}")));
        }
        let was_switched_off = !config["metadata"][SWITCHED_ON_BEFORE].is_null();
        Ok(if config[SETTING] == true {
            Support::On
        } else if self.is_our_creation() && !was_switched_off && versions.len() == followers.len() {
            Support::CanBeSwitchedOn(config)
        } else {
            Support::LeftToOperator
        })
    }

    /// Earlier windows left no mark, but nobody else has a use for so short a duplicate window on just our subjects.
    fn is_our_creation(&self) -> bool {
        let config = self.stream.as_ref().map(|stream| &stream.cached_info().config);
        self.has_created_stream
            || config
                .is_some_and(|it| it.duplicate_window == DUPLICATE_WINDOW && it.subjects == [&*self.options.subjects])
    }

    /// `config` has its metadata, where the leader's version was found.
    async fn switch_on(&self, mut config: Value) -> Batching {
        config[SETTING] = true.into();
        config["metadata"][SWITCHED_ON_BEFORE] = "true".into();
        let update = self.context.request::<_, _, Described>(format!("STREAM.UPDATE.{}", self.options.name), &config);
        match tokio::time::timeout(LONGEST_UPDATE, update).await {
            Ok(Ok(updated)) if updated.config[SETTING] == true => {
                tracing::info!("allowed atomic batches in stream {}", self.options.name);
                Batching::On
            }
            _ => Batching::Off,
        }
    }
}
