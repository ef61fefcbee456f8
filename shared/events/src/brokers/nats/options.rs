//! Which stream the events go to, and how it is kept.

use std::sync::Arc;
use std::time::Duration;

use crate::event::Event;

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// Ids are never repeated, and the server would keep each in memory for two minutes.
pub(super) const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct StreamOptions {
    pub name: String,
    /// Ends in a wildcard.
    pub subjects: String,
    /// For a stream that is created, unless the URL gives one. Zero means for ever.
    pub retention: Duration,
    /// For a stream that is created. Zero means the server's default.
    pub duplicate_window: Duration,
    /// Other pipelines publish on the same subjects, so the last message says nothing of this one. Each message is
    /// then awaited, and only the stream's duplicate window keeps it from being stored twice.
    pub is_shared: bool,
    pub predecessor: Option<Arc<dyn Predecessor>>,
    pub watcher: Option<PublishWatcher>,
}

impl StreamOptions {
    pub fn new(name: String, subjects: String) -> Self {
        Self {
            name,
            subjects,
            retention: DEFAULT_RETENTION,
            duplicate_window: DUPLICATE_WINDOW,
            is_shared: false,
            predecessor: None,
            watcher: None,
        }
    }
}

/// Another publisher of the same events, whose stream this one continues.
pub trait Predecessor: Send + Sync {
    /// The id that it gives this event, and no other. Such an id is sent again after a failure, which is safe: the
    /// server acknowledges a known one unchecked, but then it has that very event.
    fn message_id(&self, event: &Event) -> Option<Arc<str>>;

    /// Which events it has published, if the stream's last message is its own and has this body.
    fn published_up_to(&self, last_body: &[u8]) -> Option<EventFilter>;
}

pub type EventFilter = Box<dyn Fn(&Event) -> bool + Send + Sync>;

pub type PublishWatcher = Arc<dyn Fn(Published<'_>) + Send + Sync>;

pub struct Published<'a> {
    pub subject: &'a str,
    pub is_stored: bool,
    pub since_encoding: Duration,
    pub since_sending: Duration,
}
