//! Changes as a `Stream`: a target whose every write waits for the program's acknowledgement.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;

use super::change::Change;
use super::error::BoxError;
use super::target::Target;
use crate::error::Error;
use crate::pipeline::Pipeline;

/// Some changes, in the order in which the source committed them.
#[derive(Debug)]
#[must_use = "a batch that is dropped without being acknowledged is delivered again"]
pub struct Batch {
    changes: Vec<Change>,
    acknowledgement: oneshot::Sender<()>,
}

impl Batch {
    /// There is at least one.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Says that the program is done with these changes, and lets the next batch come.
    pub fn acknowledge(self) {
        // Nobody waits for it if the window has ended, and the batch then comes again.
        _ = self.acknowledgement.send(());
    }
}

/// The [`Stream`] of [`Batch`]es that [`Pipeline::changes`] returns. Dropping it ends the reading.
#[derive(Debug)]
pub struct Changes {
    batches: mpsc::Receiver<Result<Batch, Error>>,
    _stop: DropGuard,
}

impl Stream for Changes {
    type Item = Result<Batch, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_recv(context)
    }
}

impl Pipeline {
    /// Reads the source's rows and then its changes, each at least once. It needs no `target`.
    ///
    /// The next batch comes once the last has been [acknowledged](Batch::acknowledge). Acknowledgements are saved about
    /// once a second, and when the stream ends, which it does after [`stop`](Self::stop) or after an error that only a
    /// person can mend. A batch that is dropped comes again, with those since the last save.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    ///
    /// ```no_run
    #[doc = include_str!("../../examples/stream.rs")]
    /// ```
    pub fn changes(&self) -> Changes {
        let (sender, batches) = mpsc::channel(1);
        let mut pipeline = self.clone().with_target(Handover(sender.clone()));
        pipeline.stop = self.stop.child_token();
        let stop = pipeline.stop.clone().drop_guard();
        tokio::spawn(async move {
            if let Err(error) = pipeline.run().await {
                drop(sender.send(Err(error)).await);
            }
        });
        Changes { batches, _stop: stop }
    }
}

struct Handover(mpsc::Sender<Result<Batch, Error>>);

impl Target for Handover {
    async fn recover(&mut self) -> Result<Option<String>, BoxError> {
        Ok(None)
    }

    async fn write(&mut self, changes: &[Change]) -> Result<(), BoxError> {
        let (acknowledgement, acknowledged) = oneshot::channel();
        drop(self.0.send(Ok(Batch { changes: changes.to_vec(), acknowledgement })).await);
        Ok(acknowledged.await.map_err(|_| "a batch was dropped without being acknowledged")?)
    }

    async fn commit(&mut self, _: &str, _: Option<&str>) -> Result<(), BoxError> {
        Ok(())
    }
}
