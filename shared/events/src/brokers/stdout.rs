//! Events as lines of JSON. Nothing here remembers a position, so delivery is at least once.

use std::io::Write;

use async_trait::async_trait;
use tidegate_core::{Claim, Held, Receipt, Result, Stamp};
use tokio::task::JoinHandle;

use crate::broker::{Broker, Wants};
use crate::error::EventError;
use crate::event::Events;
use crate::json::JsonBuffer;

#[derive(Default)]
pub struct Stdout {
    /// One lot is written while the next is encoded.
    writing: Option<JoinHandle<std::io::Result<()>>>,
}

impl Stdout {
    async fn finish_writing(&mut self) -> Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        Ok(writing.await.unwrap_or_else(|cause| Err(cause.into())).map_err(EventError::Stdout)?)
    }
}

fn print(lot: &Events) -> std::io::Result<()> {
    let mut lines = Vec::with_capacity(lot.bytes.len() + lot.events.len() * 64);
    for event in &lot.events {
        lines.raw("{\"topic\":");
        lines.string(&event.topic.name);
        lines.raw(",\"key\":");
        lines.extend_from_slice(lot.part(&event.key).unwrap_or(b"null"));
        lines.raw(",\"value\":");
        match lot.part(&event.value) {
            Some(value) => lot.value_form.write_as_json(value, &mut lines),
            None => lines.raw("null"),
        }
        for (index, (name, value)) in lot.nullable_headers(event).enumerate() {
            lines.raw(if index == 0 { ",\"headers\":{" } else { "," });
            lines.string(name);
            lines.push(b':');
            lines.extend_from_slice(value.unwrap_or(b"null"));
        }
        if !event.headers.is_empty() {
            lines.push(b'}');
        }
        lines.raw("}\n");
    }
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(&lines).and_then(|()| stdout.flush())
}

#[async_trait]
impl Broker for Stdout {
    fn address(&self) -> String {
        "stdout".to_owned()
    }

    fn wants(&self) -> Wants {
        Wants { tombstones: true, row_cursors: false, json_keys: true }
    }

    async fn recover(&mut self, _: &Claim) -> Result<(Held, u32)> {
        Ok((Held::AT_LEAST_ONCE, 0))
    }

    async fn publish(&mut self, events: Events) -> Result<()> {
        self.finish_writing().await?;
        self.writing = Some(tokio::task::spawn_blocking(move || print(&events)));
        Ok(())
    }

    async fn commit(&mut self, _: &Stamp) -> Result<Receipt> {
        self.finish_writing().await.map(|()| Receipt::default())
    }
}
