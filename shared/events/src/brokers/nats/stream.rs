//! Finding or creating the stream, and reading its last message.

use async_nats::header;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, RetentionPolicy, Stream};
use tidegate_core::{Delivery, Held, Result, Stamp, with_causes};

use super::{Link, POSITION_HEADER};
use crate::error::EventError;

/// The last message under our subjects.
pub struct Tail {
    pub sequence: u64,
    pub id: Option<String>,
    pub stamp: Option<String>,
}

impl Link {
    /// It may not exist yet.
    pub(super) async fn find_stream(&mut self) -> Result<()> {
        match self.context.get_stream(&self.options.name).await {
            Ok(stream) => self.take_stream(stream),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(()),
                _ => Err(self.unavailable("asking for the stream (is JetStream enabled?)", &error).into()),
            },
        }
    }

    pub(super) async fn create_stream(&mut self, config: Config) -> Result<()> {
        const DOING: &str = "creating the stream";
        let mut answer = self.context.create_stream(config.clone()).await;
        // A cluster drops the request while it chooses a leader. The same one may be made again.
        for _ in 0..2 {
            if answer.as_ref().is_err_and(|error| matches!(error.kind(), CreateStreamErrorKind::TimedOut)) {
                answer = self.context.create_stream(config.clone()).await;
            }
        }
        let error = match answer {
            Ok(created) => {
                self.stream = Some(created);
                self.has_created_stream = true;
                self.switch_on_in_new_stream().await;
                return Ok(());
            }
            Err(error) => error,
        };
        match error.kind() {
            // Another window has just created it, and has allowed batches.
            CreateStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::STREAM_NAME_EXIST => {
                let stream = self.context.get_stream(&self.options.name).await;
                self.take_stream(stream.map_err(|error| self.unavailable(DOING, &error))?)
            }
            CreateStreamErrorKind::TimedOut | CreateStreamErrorKind::JetStreamUnavailable => {
                Err(self.unavailable(DOING, &error).into())
            }
            CreateStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::CLUSTER_NOT_AVAILABLE => {
                Err(self.unavailable(DOING, &error).into())
            }
            _ => Err(EventError::Refused {
                broker: self.broker.clone(),
                doing: DOING.into(),
                cause: with_causes(&error),
                advice: "If another stream has these subjects, name it in --target",
            }
            .into()),
        }
    }

    fn take_stream(&mut self, stream: Stream) -> Result<()> {
        let config = &stream.cached_info().config;
        if !config.subjects.iter().any(|filter| covers(filter, &self.options.subjects)) {
            let cause = format!("its subjects do not include {}", self.options.subjects);
            return Err(self.refuse_stream(cause, "Add them to it, or name another stream in --target"));
        }
        if let Some(size) = usize::try_from(config.max_message_size).ok().filter(|&size| size > 0) {
            self.limit = self.limit.min(size);
        }
        self.stream = Some(stream);
        Ok(())
    }

    pub(super) fn unavailable(&self, doing: &str, error: &dyn std::error::Error) -> EventError {
        EventError::Unavailable { broker: self.broker.clone(), doing: doing.to_owned(), cause: with_causes(error) }
    }

    pub(super) fn held(&self, stamp: Option<Stamp>) -> Held {
        Held { delivery: Delivery::Resumable, stamp, sequence: Some(self.last_sequence) }
    }

    pub(super) fn keeps_messages(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.cached_info().config.retention == RetentionPolicy::Limits)
    }

    /// Also notes the stream's last sequence, from before that read.
    pub(super) async fn read_tail(&mut self) -> Result<Option<Tail>> {
        const DOING: &str = "reading the stream's last message";
        let Some(stream) = &self.stream else { return Ok(None) };
        let info = stream.get_info().await.map_err(|error| self.unavailable(DOING, &error))?;
        let last = stream.get_last_raw_message_by_subject(&self.options.subjects).await;
        self.last_sequence = info.state.last_sequence;
        match last {
            Ok(message) => {
                let stamp = message.headers.get(POSITION_HEADER).map(ToString::to_string);
                let predecessor = self.options.predecessor.as_ref().filter(|_| stamp.is_none());
                self.already_published = predecessor.and_then(|it| it.published_up_to(&message.payload));
                let id = message.headers.get(header::NATS_MESSAGE_ID).map(ToString::to_string);
                Ok(Some(Tail { sequence: message.sequence, id, stamp }))
            }
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.unavailable(DOING, &error).into()),
        }
    }

    pub(super) fn refuse_stream(&self, cause: String, advice: &'static str) -> tidegate_core::Error {
        EventError::Refused { broker: self.broker.clone(), doing: "opening the stream".into(), cause, advice }.into()
    }
}

/// Whether all of `subjects`, which ends in a wildcard, fall under `filter`.
pub fn covers(filter: &str, subjects: &str) -> bool {
    let mut tokens = subjects.split('.');
    for wanted in filter.split('.') {
        match (wanted, tokens.next()) {
            (">", Some(_)) => return true,
            (_, Some(token)) if token != ">" && (wanted == "*" || wanted == token) => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stream_must_take_all_of_our_subjects() {
        assert!(["a.b.>", "a.>", "*.b.>", ">"].iter().all(|filter| super::covers(filter, "a.b.>")));
        assert!(!["a.b.*", "a.b.c.>", "a.c.>", "a.b.*.>", "a.b"].iter().any(|filter| super::covers(filter, "a.b.>")));
        assert!(super::covers("A.*", "A.*") && super::covers("A.>", "A.*") && !super::covers("A.insert", "A.*"));
    }
}
