//! A window's time: reading stops first, then work is cut off, and the rest is for saving and acknowledging.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

const LONG_WINDOW: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Clock {
    started: Instant,
    reading_ends: Option<Instant>,
    cutoff: Option<Instant>,
    deadline: Option<Instant>,
    stop: CancellationToken,
    /// When the source last showed that it is there.
    heard_at: Arc<Mutex<Instant>>,
}

impl Clock {
    pub fn start(window: Option<Duration>, stop: CancellationToken) -> Self {
        let started = Instant::now();
        let early_by = |share: u32, at_most: Duration| {
            window.and_then(|window| started.checked_add(window - (window / share).min(at_most)))
        };
        Self {
            started,
            reading_ends: early_by(4, Duration::from_secs(5)),
            cutoff: early_by(16, Duration::from_secs(1)),
            deadline: early_by(1, Duration::ZERO),
            stop,
            heard_at: Arc::new(Mutex::new(started)),
        }
    }

    /// The same clock, with a token that stops only its readers.
    pub fn with_own_stop(&self) -> (Self, CancellationToken) {
        let stop = self.stop.child_token();
        (Self { stop: stop.clone(), ..self.clone() }, stop)
    }

    pub fn heard_at(&self) -> MutexGuard<'_, Instant> {
        self.heard_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// This fraction of the window, or `at_most`.
    pub fn share(&self, divisor: u32, at_most: Duration) -> Duration {
        self.deadline.map_or(at_most, |deadline| at_most.min((deadline - self.started) / divisor))
    }

    /// When `longest`, or this fraction of the time that is left for reading, will have passed.
    pub fn after_share_of_rest(&self, divisor: u32, longest: Duration) -> Instant {
        let now = Instant::now();
        now + self.reading_ends.map_or(longest, |end| longest.min(end.saturating_duration_since(now) / divisor))
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub fn has_deadline(&self) -> bool {
        self.deadline.is_some()
    }

    /// Whether the log and the backfill must take turns, and not half of the time each.
    pub fn is_long(&self) -> bool {
        self.deadline.is_none_or(|deadline| deadline - self.started > LONG_WINDOW)
    }

    /// When reading must stop if a commit will take `reserve`.
    pub fn reading_ends(&self, reserve: Duration) -> Option<Instant> {
        self.reading_ends.map(|end| end.checked_sub(reserve).unwrap_or(self.started))
    }

    /// Half-way from now to the end of reading, unless the window is long.
    pub fn half_time(&self) -> Option<Instant> {
        let now = Instant::now();
        self.reading_ends.filter(|_| !self.is_long()).map(|end| now + end.saturating_duration_since(now) / 2)
    }

    /// Reading goes on until half-way to the cutoff.
    pub fn with_overtime(&self) -> Self {
        let reading_ends = self.reading_ends.zip(self.cutoff).map(|(end, cutoff)| end + (cutoff - end) / 2);
        Self { reading_ends, ..self.clone() }
    }

    pub fn is_over(&self, reserve: Duration) -> bool {
        self.stop.is_cancelled() || self.reading_ends(reserve).is_some_and(|end| Instant::now() >= end)
    }

    /// Gives up on `work` when reading must stop, or at `wake` if that comes first.
    pub async fn while_reading<T>(
        &self,
        reserve: Duration,
        wake: Option<Instant>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let limit = [self.reading_ends(reserve), wake].into_iter().flatten().min();
        let done = self.stop.run_until_cancelled(before(limit, work)).await.flatten();
        done.inspect(|_| *self.heard_at() = Instant::now())
    }

    pub async fn before_cutoff<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        before(self.cutoff, work).await
    }

    pub async fn before_deadline<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        before(self.deadline, work).await
    }
}

/// Gives up on `work` at `limit`.
pub async fn before<T>(limit: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        match limit {
            Some(limit) => sleep_until(limit).await,
            None => pending().await,
        }
    };
    tokio::select! {
        biased;
        () = expiry => None,
        done = work => Some(done),
    }
}
