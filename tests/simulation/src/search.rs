//! Running one seed, and many.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::flaws::Flaw;
use crate::scenario::Scenario;
use crate::world::Shared;
use crate::{operator, runtime};

/// How often each thing that is worth reaching was reached.
pub type Coverage = BTreeMap<&'static str, u64>;

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub violation: Option<String>,
    pub coverage: Coverage,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

pub struct Failure {
    pub seed: u64,
    pub violation: String,
}

#[derive(Clone, Copy)]
pub struct Simulation {
    /// Overrides some of what a seed has drawn.
    pub steer: fn(&mut Scenario),
    pub flaw: Option<Flaw>,
    pub is_traced: bool,
}

impl Default for Simulation {
    fn default() -> Self {
        Self { steer: |_| {}, flaw: None, is_traced: false }
    }
}

impl Simulation {
    pub fn run(self, seed: u64) -> Outcome {
        let mut shared = None;
        let ended =
            runtime::run(seed, async { operator::operate(shared.insert(Shared::new(seed, self)).clone()).await });
        let shared = shared.expect("the world is made before anything can panic");
        let mut world = shared.lock();
        if ended.is_err() {
            world.violate("something panicked");
        }
        world.outcome()
    }

    /// Runs the seeds from 1 to `last` on every core. A failure is that of the lowest seed.
    pub fn search(self, last: u64) -> Result<Coverage, Failure> {
        let next = AtomicU64::new(1);
        let last = AtomicU64::new(last);
        let found = Mutex::new((Coverage::new(), BTreeMap::new()));
        let take_seed = || Some(next.fetch_add(1, Ordering::SeqCst)).filter(|&n| n <= last.load(Ordering::SeqCst));
        let work = || {
            while let Some(seed) = take_seed() {
                let outcome = self.run(seed);
                let (coverage, failures) = &mut *found.lock().expect("nothing panics under this lock");
                outcome.coverage.into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count);
                if let Some(violation) = outcome.violation {
                    failures.insert(seed, violation);
                    last.fetch_min(seed, Ordering::SeqCst);
                }
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
        let (coverage, mut failures) = found.into_inner().expect("nothing panics under this lock");
        failures.pop_first().map_or(Ok(coverage), |(seed, violation)| Err(Failure { seed, violation }))
    }
}
