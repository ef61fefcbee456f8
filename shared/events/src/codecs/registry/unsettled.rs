//! The keys and values in a buffer that still lack their schema's id.

use std::sync::Arc;
use std::time::Instant;

use tidegate_core::Result;

use super::ids::Registration;
use crate::codecs::error::blame;
use crate::event::EventBuffer;

/// In the order of their events, so that a table's schemas are registered in the order in which it had them.
#[derive(Default)]
pub struct Unsettled(Vec<Part>);

struct Part {
    event: usize,
    start: usize,
    registration: Arc<Registration>,
}

impl Unsettled {
    /// Events can be taken back from the buffer's end, so call this before the one at this index is added.
    #[inline]
    pub fn forget_from(&mut self, event: usize) {
        while self.0.pop_if(|part| part.event >= event).is_some() {}
    }

    #[inline]
    pub fn add(&mut self, event: usize, start: usize, registration: &Arc<Registration>) {
        self.0.push(Part { event, start, registration: registration.clone() });
    }

    /// After a failure, the buffer must not be published.
    pub async fn settle(&mut self, buffer: &mut EventBuffer) -> Result<()> {
        self.forget_from(buffer.events.len());
        let now = Instant::now();
        for Part { event, start, registration } in self.0.drain(..) {
            let id = match registration.trusted_id(now) {
                Some(id) => id,
                None => {
                    let asked = registration.ask_for_id(now).await;
                    asked.map_err(|error| blame(error, &buffer.events[event].topic.about))?
                }
            };
            registration.write_id(id, &mut buffer.bytes[start..]);
        }
        Ok(())
    }
}
