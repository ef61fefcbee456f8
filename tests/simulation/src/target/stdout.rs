//! Standard output: no position and no fence. What is buffered dies with its process.

use async_trait::async_trait;
use tidegate_core::{Batch, Chunk, Claim, Held, Pending, Receipt, Result, Target};

use super::Event;
use crate::process::Process;
use crate::world::World;

pub struct Stdout {
    process: Process,
    buffered: Vec<Event>,
    has_writes: bool,
}

impl Stdout {
    pub fn new(process: Process) -> Self {
        Self { process, buffered: Vec::new(), has_writes: false }
    }

    /// Prints the last lot, and buffers this one.
    async fn print(&mut self, events: Vec<Event>) -> Result<()> {
        self.has_writes |= !events.is_empty();
        let earlier = std::mem::replace(&mut self.buffered, events);
        if earlier.is_empty() {
            return Ok(());
        }
        let print = |world: &mut World| {
            earlier.into_iter().for_each(|event| world.store_event(event));
            Ok(())
        };
        self.process.request("print", print).await
    }
}

#[async_trait]
impl Target for Stdout {
    fn address(&self) -> String {
        "stdout".to_owned()
    }

    async fn recover(&mut self, _: &Claim) -> Result<Held> {
        Ok(Held::AT_LEAST_ONCE)
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.print(Event::of_batch(batch).collect()).await
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        self.print(Event::of_rows(chunk).collect()).await
    }

    fn pending(&self) -> Pending {
        Pending { has_writes: self.has_writes, ..Pending::default() }
    }

    async fn commit(&mut self, _: &tidegate_core::Stamp) -> Result<Receipt> {
        self.has_writes = false;
        self.print(Vec::new()).await.map(|()| Receipt::default())
    }

    async fn discard(&mut self) -> Result<()> {
        self.has_writes = false;
        Ok(())
    }
}
