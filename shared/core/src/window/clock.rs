//! A window's time: reading stops first, then work is cut off, and the rest is for saving and acknowledging.

use std::future::pending;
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
        }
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
        self.stop.run_until_cancelled(before(limit, work)).await.flatten()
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
