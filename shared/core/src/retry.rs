//! How often tidegate tries something again, and how long it pauses between attempts. Time is tokio's.

use std::time::Duration;

use tokio::time::Instant;

/// A service that asks for less traffic inside a successful reply. The pauses add up to more than the second for which
/// DynamoDB counts a key's writes.
pub const THROTTLED: Policy = Policy::listed(&[10, 50, 250, 500, 1000, 2000]);
/// A race between conditional writes whose outcome S3 has not settled yet.
pub const UNSETTLED_WRITE: Policy = Policy::listed(&[20, 100, 500]);
/// A call that met a concurrent change, which the AWS SDK does not repeat.
pub const CONCURRENT_CHANGE: Policy = Policy::listed(&[100, 500]);
/// A connection that was lost, perhaps to an election.
pub const RECONNECT: Policy = Policy::listed(&[100, 200, 300, 400, 500]);
/// A few writers that race for one entry. Random pauses keep them apart.
pub const ENTRY_RACE: Policy = Policy::endless(|n| fastrand::u64(..10 * (n + 1))).at_most(50);
/// Many workers that race for one record. Those who have lost most often come back soonest.
pub const COMMIT_RACE: Policy = Policy::endless(|n| fastrand::u64(..200) / ((n + 1) / 8 + 1));
/// An Iceberg commit that lost a race, or whose outcome is unknown. The table is loaded again after each pause.
pub const ICEBERG_COMMIT: Policy = Policy::listed(&[0, 20, 100, 250, 500, 1000]);
/// Other sessions' transactions, which may end at once or in an hour.
pub const OPEN_TRANSACTIONS: Policy = Policy::endless(|n| doubling(n, 2, 250));
/// Something whose holder has gone, though the server has not noticed yet.
pub const RELEASE: Policy = Policy::endless(|n| doubling(n, 1, 100)).within(Duration::from_secs(5));
/// A table that AWS is creating.
pub const CREATION: Policy = Policy::every(500).at_most(240);

#[derive(Clone, Copy)]
pub struct Policy {
    pauses: Pauses,
    most_pauses: u64,
    patience: Duration,
}

/// In milliseconds.
#[derive(Clone, Copy)]
enum Pauses {
    Fixed(u64),
    Listed(&'static [u64]),
    /// From the number of earlier pauses.
    Computed(fn(u64) -> u64),
}

fn doubling(doublings: u64, first: u64, longest: u64) -> u64 {
    (first << doublings.min(32)).min(longest)
}

impl Policy {
    /// Pauses for `milliseconds` each time, without end.
    pub const fn every(milliseconds: u64) -> Self {
        Self::of(Pauses::Fixed(milliseconds))
    }

    /// Gives up once this much time has passed since the start.
    pub const fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    const fn at_most(self, most_pauses: u64) -> Self {
        Self { most_pauses, ..self }
    }

    const fn listed(pauses: &'static [u64]) -> Self {
        Self::of(Pauses::Listed(pauses)).at_most(pauses.len() as u64)
    }

    const fn endless(pause: fn(u64) -> u64) -> Self {
        Self::of(Pauses::Computed(pause))
    }

    const fn of(pauses: Pauses) -> Self {
        Self { pauses, most_pauses: u64::MAX, patience: Duration::MAX }
    }

    /// For a loop that has more to do than to repeat one call.
    pub fn start(self) -> Backoff {
        Backoff { policy: self, pauses_made: 0, started: Instant::now() }
    }

    /// Returns the first outcome that is not transient, or else the last.
    pub async fn repeat_while<T, F: Future<Output = T>>(
        self,
        is_transient: impl Fn(&T) -> bool,
        attempt: impl Fn() -> F,
    ) -> T {
        let mut backoff = self.start();
        loop {
            match attempt().await {
                outcome if is_transient(&outcome) && !backoff.is_spent() => {}
                outcome => return outcome,
            }
            backoff.pause().await;
        }
    }
}

/// One run of attempts under a [`Policy`].
pub struct Backoff {
    policy: Policy,
    pauses_made: u64,
    started: Instant,
}

impl Backoff {
    /// Whether it is time to give up.
    pub fn is_spent(&self) -> bool {
        self.pauses_made >= self.policy.most_pauses || self.started.elapsed() >= self.policy.patience
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// For a caller that sleeps by itself, such as a blocking thread.
    pub fn next_pause(&mut self) -> Duration {
        let milliseconds = match self.policy.pauses {
            Pauses::Fixed(pause) => pause,
            Pauses::Listed(pauses) => *pauses.get(self.pauses_made as usize).or(pauses.last()).unwrap_or(&0),
            Pauses::Computed(pause) => pause(self.pauses_made),
        };
        self.pauses_made += 1;
        Duration::from_millis(milliseconds)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    async fn attempts_until(policy: Policy, success: u32) -> u32 {
        let attempts = Cell::new(0);
        let attempt = async || {
            attempts.set(attempts.get() + 1);
            attempts.get()
        };
        policy.repeat_while(|&number| number < success, attempt).await
    }

    #[tokio::test]
    async fn attempts_end_at_a_success_or_after_the_last_pause() {
        assert_eq!(attempts_until(Policy::listed(&[1, 1, 1]), 2).await, 2);
        assert_eq!(attempts_until(Policy::listed(&[1, 1, 1]), 9).await, 4);
        assert_eq!(attempts_until(Policy::every(1).within(Duration::ZERO), 9).await, 1);
    }

    #[test]
    fn a_doubling_pause_stays_at_its_longest() {
        let mut backoff = OPEN_TRANSACTIONS.start();
        let pauses: Vec<_> = (0..100).map(|_| backoff.next_pause().as_millis()).collect();
        assert_eq!(pauses[..7], [2, 4, 8, 16, 32, 64, 128]);
        assert!(pauses[7..].iter().all(|&pause| pause == 250) && !backoff.is_spent());
    }
}
