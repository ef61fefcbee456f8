//! The ids of schemas. A process keeps them from window to window.
//!
//! A registry that was wiped has forgotten an id, or given it to another schema, so an id in use is asked for again
//! now and then. If the registry is down at that time, the id stays in use.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tidegate_core::{ErrorKind, Result};

use super::port::{Answer, SchemaRegistry};
use crate::codecs::error::CodecError;

const TRUSTED_FOR: Duration = Duration::from_secs(300);
/// With some transforms, each event may have a schema of its own.
const MOST_CACHED_BYTES: usize = 16 << 20;
const BYTES_PER_ENTRY: usize = 256;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Cache {
    ids: HashMap<Arc<Entry>, Arc<KnownId>>,
    bytes: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct Entry {
    registry: Arc<str>,
    subject: String,
    schema: String,
}

/// With the time until which it is trusted.
type KnownId = Mutex<Option<(u128, Instant)>>;

/// How a message starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// A zero, and an id of 4 bytes.
    Confluent,
    /// The version 3, a zero for no compression, and a UUID.
    Glue,
}

impl Framing {
    pub fn length(self) -> usize {
        if self == Self::Confluent { 5 } else { 18 }
    }
}

pub struct Registrar {
    registry: Arc<dyn SchemaRegistry>,
    address: Arc<str>,
    framing: Framing,
    /// One request that has timed out spares the other known ids theirs.
    is_down_until: Mutex<Option<Instant>>,
}

/// A schema under a subject.
pub struct Registration {
    registrar: Arc<Registrar>,
    entry: Arc<Entry>,
    id: Arc<KnownId>,
}

impl Registrar {
    pub fn new(registry: Arc<dyn SchemaRegistry>, framing: Framing) -> Self {
        Self { address: registry.address().into(), registry, framing, is_down_until: Mutex::default() }
    }

    pub fn registration(self: &Arc<Self>, subject: String, schema: String) -> Registration {
        let entry = Entry { registry: self.address.clone(), subject, schema };
        let mut cache = lock(&CACHE);
        if let Some((entry, id)) = cache.ids.get_key_value(&entry) {
            return Registration { registrar: self.clone(), entry: entry.clone(), id: id.clone() };
        }
        if cache.bytes > MOST_CACHED_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += entry.subject.len() + entry.schema.len() + BYTES_PER_ENTRY;
        let registration = Registration { registrar: self.clone(), entry: Arc::new(entry), id: Arc::default() };
        cache.ids.insert(registration.entry.clone(), registration.id.clone());
        registration
    }
}

impl Registration {
    #[inline]
    pub fn trusted_id(&self, now: Instant) -> Option<u128> {
        lock(&self.id).filter(|(_, until)| now < *until).map(|(id, _)| id)
    }

    pub async fn ask_for_id(&self, now: Instant) -> Result<u128> {
        let old_id = lock(&self.id).map(|(id, _)| id);
        let is_down = lock(&self.registrar.is_down_until).is_some_and(|until| now < until);
        let id = match old_id {
            Some(id) if is_down => id,
            _ => match (self.ask().await, old_id) {
                (Err(error), Some(id)) if error.kind() == ErrorKind::Transient => {
                    tracing::warn!("{}. Schemas that it has given an id go on with that id", error.cause());
                    *lock(&self.registrar.is_down_until) = Some(now + TRUSTED_FOR);
                    id
                }
                (outcome, _) => outcome?,
            },
        };
        if old_id.is_some_and(|old_id| old_id != id) {
            let Entry { registry, subject, .. } = &*self.entry;
            tracing::warn!(
                "the schema registry at {registry} has given a schema of {subject} another id. Consumers may be unable \
                 to read earlier events; `tidegate resync` sends the rows again"
            );
        }
        *lock(&self.id) = Some((id, now + TRUSTED_FOR));
        Ok(id)
    }

    async fn ask(&self) -> Result<u128> {
        let answer = self.registrar.registry.identify(&self.entry.subject, &self.entry.schema).await?;
        let registry = self.entry.registry.to_string();
        let subject = self.entry.subject.clone();
        let property = match self.registrar.framing {
            Framing::Confluent => "auto.register.schemas",
            Framing::Glue => "schemaAutoRegistrationEnabled",
        };
        match answer {
            Answer::Id(id) => Ok(id),
            Answer::Unknown => Err(CodecError::SchemaUnknown { registry, subject, property }.into()),
            Answer::Refused(cause) => Err(CodecError::SchemaRefused { registry, subject, cause }.into()),
        }
    }

    /// `message` starts with zeros, as many as the framing is long.
    #[inline]
    pub fn write_id(&self, id: u128, message: &mut [u8]) {
        match self.registrar.framing {
            Framing::Confluent => message[1..5].copy_from_slice(&(id as u32).to_be_bytes()),
            Framing::Glue => {
                message[0] = 3;
                message[2..18].copy_from_slice(&id.to_be_bytes());
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::*;

    /// It gives these ids in turn, and is down for `None`.
    struct Scripted(Mutex<Vec<Option<u128>>>);

    #[async_trait]
    impl SchemaRegistry for Scripted {
        fn address(&self) -> String {
            "scripted".to_owned()
        }

        async fn identify(&self, _: &str, _: &str) -> Result<Answer> {
            let down = || CodecError::RegistryUnavailable { registry: self.address(), cause: "down".to_owned() }.into();
            lock(&self.0).remove(0).map(Answer::Id).ok_or_else(down)
        }
    }

    #[tokio::test]
    async fn an_id_outlasts_its_window_and_an_outage_but_not_a_wiped_registry() {
        let registry = Arc::new(Scripted(Mutex::new(vec![Some(7), None, Some(1)])));
        let window =
            || Arc::new(Registrar::new(registry.clone(), Framing::Confluent)).registration("s".into(), "{}".into());
        let start = Instant::now();
        assert_eq!(window().ask_for_id(start).await.unwrap(), 7);
        assert_eq!(window().trusted_id(start + TRUSTED_FOR / 2), Some(7));
        assert_eq!(window().trusted_id(start + TRUSTED_FOR), None);
        assert_eq!(window().ask_for_id(start + TRUSTED_FOR).await.unwrap(), 7);
        assert_eq!(window().ask_for_id(start + TRUSTED_FOR * 2).await.unwrap(), 1);
    }
}
