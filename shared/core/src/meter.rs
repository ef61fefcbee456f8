//! Telling whoever watches how far a long job has come.

use std::fmt;
use std::sync::Arc;

/// One moment of one job. `total` is an estimate until `done` reaches it.
pub struct Reading<'a> {
    /// Such as `loading public.orders`.
    pub job: &'a str,
    pub done: u64,
    pub total: u64,
}

type Watcher = dyn Fn(Reading<'_>) + Send + Sync;

#[derive(Clone, Default)]
pub struct Meter(Option<Arc<Watcher>>);

impl Meter {
    pub fn new(watcher: impl Fn(Reading<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(watcher)))
    }

    pub fn show(&self, job: &str, done: u64, total: u64) {
        self.0.iter().for_each(|watcher| watcher(Reading { job, done, total: total.max(done) }));
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Meter")
    }
}
