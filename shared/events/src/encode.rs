//! What a message format does.

use async_trait::async_trait;
use tidegate_core::{Chunk, Entry, Result, Topics};

use crate::event::{EventBuffer, Mark};

/// The same entry must always make the same events, so that a broker that holds some of them can be given the rest.
#[async_trait]
pub trait Encode: Send {
    /// Where its events gather.
    fn out(&mut self) -> &mut EventBuffer;

    /// For a format that gives each table a topic.
    fn topics(&mut self) -> Option<&mut dyn Topics> {
        None
    }

    /// Completes the events that have gathered, where that takes a request.
    async fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// In microseconds since 1970.
    fn set_time(&mut self, _now: i64) {}

    /// Starts afresh after the last event that the broker holds.
    fn resume(&mut self, delivered: Mark);

    fn entry(&mut self, entry: &Entry) -> Result<()>;

    fn start_load(&mut self, _chunk: &Chunk) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, chunk: &Chunk, index: usize) -> Result<()>;
}
