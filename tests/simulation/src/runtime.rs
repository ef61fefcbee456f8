//! A runtime in which a seed always tells the same story.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::time::Instant;

use crate::system;

/// Runs `story` in paused time. It gets a new thread, because each thread draws the keys of its hash maps only once.
pub fn run(seed: u64, story: impl Future<Output = ()> + Send) -> thread::Result<()> {
    thread::scope(|scope| scope.spawn(|| run_on_this_thread(seed, story)).join())
}

fn run_on_this_thread(seed: u64, story: impl Future<Output = ()>) {
    system::simulate_on_this_thread(seed);
    let started = Instant::now();
    let turns = Arc::new(Turns::default());
    let [spawned, starting, stopped, parked] = std::array::from_fn(|_| turns.clone());
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .max_blocking_threads(1)
        .thread_keep_alive(Duration::ZERO)
        // The one hook that is called by the task that asks for the thread.
        .thread_name_fn(move || {
            spawned.pass_to(Turn::TasksThenEncoder);
            "encoder".to_owned()
        })
        .on_thread_park(move || parked.let_encoder_run())
        .on_thread_start(move || starting.wait_for(Turn::Encoder))
        .on_thread_stop(move || stopped.pass_to(Turn::Tasks))
        .on_thread_unpark(move || system::set_time(started.elapsed()))
        .build()
        .expect("a runtime with only a clock needs nothing from the system");
    let _before_the_runtime_waits_for_its_thread = LastTurn(turns);
    runtime.block_on(story);
}

/// The lake encodes on a blocking thread. That thread runs only while every task waits, so the two never race.
#[derive(Default)]
struct Turns {
    turn: Mutex<Turn>,
    passed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Turn {
    #[default]
    Tasks,
    TasksThenEncoder,
    Encoder,
}

impl Turns {
    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().expect("nothing panics under this lock")
    }

    fn pass_to(&self, next: Turn) {
        *self.turn() = next;
        self.passed.notify_all();
    }

    fn wait_for(&self, wanted: Turn) {
        drop(self.passed.wait_while(self.turn(), |turn| *turn != wanted));
    }

    fn let_encoder_run(&self) {
        if *self.turn() == Turn::TasksThenEncoder {
            self.pass_to(Turn::Encoder);
            self.wait_for(Turn::Tasks);
        }
    }
}

struct LastTurn(Arc<Turns>);

impl Drop for LastTurn {
    fn drop(&mut self) {
        self.0.let_encoder_run();
    }
}
