//! A process that can be killed or frozen, and the network between it and the servers.
//!
//! A request is a task of its own, so it still takes effect when its sender has died or given up.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::MutexGuard;
use std::task::{Poll, Waker};
use std::time::Duration;

use tidegate_core::Result;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::scenario::{Mishap, pick};
use crate::system::with_skew;
use crate::world::{Shared, Trouble, World};

/// Paused time moves on only when every task waits, so a loop that never waits would hang the simulation.
const MOST_POLLS_AT_ONE_INSTANT: u32 = 2_000;
const DELAYS_MS: [u64; 4] = [200, 1_500, 5_000, 15_000];
pub const LONGEST_DELAY: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Life {
    pub is_dead: bool,
    pub can_freeze: bool,
    pub was_frozen: bool,
    /// Of the lease that it took.
    pub epoch: u64,
    /// How far its wall clock is ahead.
    skew_ms: i64,
    frozen_until: Option<Instant>,
    waker: Option<Waker>,
}

impl Life {
    fn wakes_at(&self) -> Option<Instant> {
        self.frozen_until.filter(|until| *until > Instant::now())
    }

    fn is_running(&self) -> bool {
        !self.is_dead && self.wakes_at().is_none()
    }
}

#[derive(Clone)]
pub struct Process {
    pub id: usize,
    shared: Shared,
}

impl Process {
    pub fn start(shared: &Shared) -> Self {
        let mut world = shared.lock();
        let most = if world.is_calm { 0 } else { world.scenario.skew_ms };
        let skew_ms = world.rng.i64(-most..=most);
        world.lives.push(Life { skew_ms, can_freeze: true, ..Life::default() });
        Self { id: world.lives.len() - 1, shared: shared.clone() }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.lock()
    }

    /// `None` if the process is killed. While it is frozen, not even its timers run.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut polls) = (pin!(work), (Instant::now(), 0));
        loop {
            let until_stopped = poll_fn(|context| {
                polls = if polls.0 == Instant::now() { (polls.0, polls.1 + 1) } else { (Instant::now(), 0) };
                let mut world = self.world();
                if polls.1 > MOST_POLLS_AT_ONE_INSTANT {
                    world.violate(format_args!("process {} spins", self.id));
                    world.lives[self.id].is_dead = true;
                }
                let life = &mut world.lives[self.id];
                if !life.is_running() {
                    return Poll::Ready(None);
                }
                life.waker = Some(context.waker().clone());
                let skew_ms = life.skew_ms;
                drop(world);
                with_skew(skew_ms, || work.as_mut().poll(context)).map(Some)
            });
            if let Some(outcome) = until_stopped.await {
                return Some(outcome);
            }
            let wakes_at = Some(&self.world().lives[self.id]).filter(|life| !life.is_dead)?.wakes_at();
            sleep_until(wakes_at.unwrap_or_else(Instant::now)).await;
        }
    }

    /// A place where the process may die or freeze. It also holds up the tasks that the process has spawned.
    pub async fn hazard(&self) {
        self.strike();
        loop {
            let state = Some(&self.world().lives[self.id]).filter(|life| !life.is_dead).map(Life::wakes_at);
            match state {
                None => pending().await,
                Some(None) => return,
                Some(Some(wakes_at)) => sleep_until(wakes_at).await,
            }
        }
    }

    /// Stops the process as a blocking call would. Unlike a freeze, that excuses no missed deadline.
    pub fn block_for(&self, time: Duration) {
        self.world().lives[self.id].frozen_until = Some(Instant::now() + time);
    }

    fn strike(&self) {
        let mut world = self.world();
        let Some(mishap) = world.mishap(&[Mishap::Crash, Mishap::Freeze]) else { return };
        let length = Duration::from_millis(pick(&mut world.rng, &DELAYS_MS));
        let life = &mut world.lives[self.id];
        match mishap {
            Mishap::Crash => life.is_dead = true,
            _ if life.can_freeze => (life.frozen_until, life.was_frozen) = (Some(Instant::now() + length), true),
            _ => return,
        }
        life.waker.take().into_iter().for_each(Waker::wake);
        world.reach(if mishap == Mishap::Crash { "crash" } else { "freeze" });
        world.note(format_args!("#{} {mishap:?}", self.id));
    }

    /// Has a server do `effect`, at one instant.
    pub async fn request<T: Send + 'static>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        use Mishap::*;
        self.hazard().await;
        let mishap = self.world().mishap(&[Refusal, LostReply, Delay, Straggler]);
        let (there, back) = (self.latency(matches!(mishap, Some(Delay | Straggler))), self.latency(false));
        if let Some(mishap) = mishap {
            self.world().note(format_args!("#{} {name}: {mishap:?}", self.id));
        }
        let arrival = (mishap != Some(Refusal)).then(|| self.send(name, there, effect));
        let reply = match arrival.filter(|_| mishap != Some(Straggler)) {
            Some(arrival) => arrival.await.ok().filter(|_| mishap != Some(LostReply)),
            None => None,
        };
        sleep(back).await;
        self.hazard().await;
        reply.unwrap_or_else(|| Err(Trouble::Network.into()))
    }

    /// For a request that its port says may be repeated.
    pub async fn repeatable_request<T: Send + 'static>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let echo = effect.clone();
        let reply = self.request(name, effect).await;
        if self.world().mishap(&[Mishap::Echo]).is_some() {
            self.send("an echo", self.latency(true), echo);
        }
        reply
    }

    fn latency(&self, is_late: bool) -> Duration {
        let mut world = self.world();
        let most = if is_late { pick(&mut world.rng, &DELAYS_MS) } else { world.scenario.latency_ms };
        Duration::from_millis(world.rng.u64(1..=most))
    }

    fn send<T: Send + 'static>(
        &self,
        name: &'static str,
        latency: Duration,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let process = self.clone();
        tokio::spawn(async move {
            sleep(latency).await;
            let mut world = process.world();
            world.note(format_args!("#{} {name}", process.id));
            // Its sender would take a panic for a lost reply.
            let reply = catch_unwind(AssertUnwindSafe(|| effect(&mut world))).unwrap_or_else(|_| {
                world.violate("a server panicked");
                Err(Trouble::Network.into())
            });
            reply.inspect_err(|error| world.note(format_args!("   refused: {error}")))
        })
    }
}
