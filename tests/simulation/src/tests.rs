use std::time::Duration;

use crate::scenario::{Kind, Mishap, Scenario};
use crate::search::{Coverage, Failure, Simulation};

const USUAL_SEEDS: u64 = 300;

/// The usual seeds must reach each of these, or their passing would say little.
const HARD_CASES: [&str; 22] = [
    "crash",
    "freeze",
    "a window that woke after its successor",
    "a write refused for another writer's",
    "a transaction split",
    "writes discarded",
    "a window too short for its work",
    "a row that arrived as a change and in a load",
    "a keyless table loaded again",
    "a range committed",
    "a range that another worker had taken",
    "a repeat on stdout",
    "a table resynced",
    "a full resync",
    "a conditional put refused",
    "a conditional put repeated after it took effect",
    "a file of events",
    "deltas folded in the storm",
    "a compaction that left work",
    "a file cleaned up",
    "rows compared with the source",
    "rows repaired after a gap",
];

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Fails on the lowest seed that breaks a guarantee. `None` if one seed was asked for, whose story it then prints.
fn search(simulation: Simulation, usual_seeds: u64, test: &str) -> Option<Coverage> {
    if let Some(seed) = variable("SIMULATION_SEED") {
        let outcome = Simulation { is_traced: true, ..simulation }.run(seed);
        println!("{}", outcome.trace.join("\n"));
        assert_eq!(outcome.violation, None);
        return None;
    }
    let seeds = usual_seeds * variable("SIMULATION_SCALE").unwrap_or(1);
    let coverage = simulation.search(seeds).unwrap_or_else(|Failure { seed, violation }| {
        panic!("seed {seed}: {violation}\nFor its story: SIMULATION_SEED={seed} tests/simulation/run {test}")
    });
    println!("{seeds} seeds reached {coverage:#?}");
    Some(coverage)
}

#[test]
fn no_seed_breaks_a_guarantee() {
    let Some(coverage) = search(Simulation::default(), USUAL_SEEDS, "no_seed") else { return };
    for case in HARD_CASES {
        assert!(coverage.contains_key(case), "no seed reached {case}");
    }
}

#[test]
fn a_writer_that_a_clean_up_overtakes_raises_no_alarm() {
    let steer = |scenario: &mut Scenario| {
        scenario.kind = Kind::Lake;
        scenario.storm = Duration::from_secs(10);
        scenario.mishaps = vec![Mishap::Freeze];
        scenario.mishap_rate = 0.02;
        scenario.write_gap_ms = 1_000;
        scenario.compaction_gap_ms = 1_000;
        scenario.retention.replaced = Some(Duration::ZERO);
    };
    let Some(coverage) = search(Simulation { steer, ..Simulation::default() }, 20, "overtakes_raises") else { return };
    assert!(coverage.contains_key("a file cleaned up"));
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let traced = Simulation { is_traced: true, ..Simulation::default() };
    let of_a_lake = Simulation { steer: |scenario| scenario.kind = Kind::Lake, ..traced };
    for (simulation, seeds) in [(traced, 1..=15), (of_a_lake, 1..=3)] {
        for seed in seeds {
            let [first, second] = [seed; 2].map(|seed| simulation.run(seed));
            assert!(first.trace.len() > 20);
            assert_eq!(first.trace.iter().zip(&second.trace).find(|(a, b)| a != b), None, "seed {seed}");
            assert!(first == second, "seed {seed}");
        }
    }
}
