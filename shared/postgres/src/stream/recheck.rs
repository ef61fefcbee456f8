//! Reading the end of the [trail](crate::trail) again, to see that the log is still the one that was read.

use std::sync::Arc;

use tidegate_core::Lsn;
use tokio_util::task::AbortOnDropHandle;

use super::feed::{self, Feed, Payload};
use super::pgoutput::{self, Message};
use super::{DOING, malformed};
use crate::connection::Replication;
use crate::error::{Gap, PostgresResult};
use crate::trail::LastRead;

/// Fails unless the server sends the same again, as far as its slot still reaches back.
pub async fn find_again(last: LastRead, connection: Replication, feed: Feed, confirmed: Lsn) -> PostgresResult<()> {
    let (feed, from) = (Arc::new(feed), last.from.max(confirmed.0));
    let mut expected = last.commit.filter(|commit| commit.lsn >= from);
    let mut frames = feed.open(connection, Lsn(from)).await?;
    let _reporter = AbortOnDropHandle::new(tokio::spawn(feed.clone().keep_server_informed()));
    let is_same = loop {
        let (tag, body) = frames.next(DOING).await?;
        match feed::payload(tag, body)? {
            Payload::Reached(lsn) if lsn >= last.until => break expected.is_none(),
            Payload::Message(_, body) if body.starts_with(b"B") => {
                let commit = pgoutput::decode(body).as_ref().and_then(Message::begun).ok_or_else(malformed)?;
                if commit.lsn >= last.until {
                    break expected.is_none();
                }
                let is_expected = expected.take() == Some(commit);
                if !is_expected || commit.lsn + 1 == last.until {
                    break is_expected;
                }
            }
            _ => {}
        }
    };
    feed.hang_up().await;
    if is_same { Ok(()) } else { Err(Gap::LogReplaced(Lsn(last.until)).into()) }
}
