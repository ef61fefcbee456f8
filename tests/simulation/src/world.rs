//! All that outlives a process: the servers, the auditor's notes, and the dice.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use tidegate_core::{Class, fault, faults};
use tokio::time::Instant;

use crate::audit::Audit;
use crate::bucket::Bucket;
use crate::checkpoints::Store;
use crate::database::Database;
use crate::flaws::Flaw;
use crate::process::Life;
use crate::readers::{FileReader, LakeReader};
use crate::scenario::{Mishap, Scenario, pick};
use crate::search::{Coverage, Outcome, Simulation};
use crate::target::Sink;

faults! {
    pub enum Trouble {
        Network => fault!("simulation.network", Transient, "a request failed"),
        Unavailable(cause: &'static str) => fault!("simulation.unavailable", Transient, "{cause}"),
        Moved => fault!("simulation.moved", Conflict, "another writer has moved the target"),
        Gap(cause: &'static str) => fault!("simulation.gap", Stop, "a gap: {cause}").in_class(Class::Gap),
    }
}

pub struct World {
    pub scenario: Scenario,
    pub rng: Rng,
    pub database: Database,
    pub store: Store,
    pub sink: Sink,
    pub bucket: Bucket,
    pub lake_reader: LakeReader,
    pub file_reader: FileReader,
    pub audit: Audit,
    pub lives: Vec<Life>,
    /// Faults and writes have stopped.
    pub is_calm: bool,
    flaw: Option<Flaw>,
    started: Instant,
    violation: Option<String>,
    coverage: Coverage,
    trace: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(seed: u64, Simulation { steer, flaw, is_traced }: Simulation) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut scenario = Scenario::draw(&mut rng);
        steer(&mut scenario);
        Self(Arc::new(Mutex::new(World {
            database: Database::draw(&mut rng, &scenario),
            trace: is_traced.then(|| vec![format!("{scenario:?}")]),
            store: Store::default(),
            sink: Sink::default(),
            bucket: Bucket::default(),
            lake_reader: LakeReader::default(),
            file_reader: FileReader::default(),
            audit: Audit::default(),
            lives: Vec::new(),
            is_calm: false,
            started: Instant::now(),
            violation: None,
            coverage: Coverage::new(),
            scenario,
            rng,
            flaw,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    pub fn now_ms(&self) -> i64 {
        self.started.elapsed().as_millis() as i64
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    /// One of `possible`, if the seed allows it and the dice say so.
    pub fn mishap(&mut self, possible: &[Mishap]) -> Option<Mishap> {
        let strikes = !self.is_calm && self.rng.f64() < self.scenario.mishap_rate;
        strikes.then(|| pick(&mut self.rng, possible)).filter(|mishap| self.scenario.mishaps.contains(mishap))
    }

    pub fn note(&mut self, what: impl Display) {
        let now = self.now_ms();
        if let Some(trace) = self.trace.as_mut().filter(|_| self.violation.is_none()) {
            trace.push(format!("{now:>7} {what}"));
        }
    }

    pub fn reach(&mut self, what: &'static str) {
        *self.coverage.entry(what).or_default() += 1;
    }

    pub fn violate(&mut self, what: impl Display) {
        self.note(format_args!("VIOLATION: {what}"));
        self.violation.get_or_insert_with(|| what.to_string());
    }

    pub fn has_failed(&self) -> bool {
        self.violation.is_some()
    }

    pub fn outcome(&mut self) -> Outcome {
        let (coverage, trace) = (std::mem::take(&mut self.coverage), self.trace.take().unwrap_or_default());
        Outcome { violation: self.violation.take(), coverage, trace }
    }
}
