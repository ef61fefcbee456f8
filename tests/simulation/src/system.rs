//! The operating system's clocks and random bytes, as a simulation's thread sees them.
//!
//! This program defines the C library's two functions for those, so the product reads simulated time and makes seeded
//! ids with no hook of its own. Every other thread gets the kernel's answers.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;

thread_local! {
    /// Since the simulation began.
    static TIME: Cell<Option<Duration>> = const { Cell::new(None) };
    static SKEW_MS: Cell<i64> = const { Cell::new(0) };
    static RANDOM_STATE: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn simulate_on_this_thread(seed: u64) {
    let mut rng = Rng::with_seed(!seed);
    set_time(Duration::ZERO);
    RANDOM_STATE.set(Some(rng.u64(..)));
    fastrand::seed(rng.u64(..));
}

pub fn set_time(since_start: Duration) {
    TIME.set(Some(since_start));
}

/// Runs `work` with the wall clock this far ahead.
pub fn with_skew<T>(millis: i64, work: impl FnOnce() -> T) -> T {
    let outer = SKEW_MS.replace(millis);
    let outcome = work();
    SKEW_MS.set(outer);
    outcome
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod c_library {
    use libc::{c_int, c_uint, clockid_t, timespec};

    use super::{RANDOM_STATE, Rng, SKEW_MS, TIME};

    /// The first moment of 2026.
    const START_MS: i64 = 1_767_225_600_000;
    /// An id, or a thread's keys. Some crates draw more, once for the whole program, which would shift one seed's ids.
    const MOST_SEEDED_BYTES: usize = 16;

    #[unsafe(no_mangle)]
    unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
        let Some(since_start) = TIME.get() else {
            // SAFETY: the caller's arguments go to the call that the C library would have made.
            return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int };
        };
        let start = if clock == libc::CLOCK_REALTIME { START_MS + SKEW_MS.get() } else { 0 };
        let millis = start + since_start.as_millis() as i64;
        // SAFETY: the caller gives room for one time.
        unsafe { time.write(timespec { tv_sec: millis / 1_000, tv_nsec: millis % 1_000 * 1_000_000 }) };
        0
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, flags: c_uint) -> isize {
        let Some(state) = RANDOM_STATE.get().filter(|_| (1..=MOST_SEEDED_BYTES).contains(&length)) else {
            // SAFETY: the caller's arguments go to the call that the C library would have made.
            return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as isize };
        };
        let mut rng = Rng::with_seed(state);
        let bytes: [u8; MOST_SEEDED_BYTES] = rng.u128(..).to_le_bytes();
        RANDOM_STATE.set(Some(rng.get_seed()));
        // SAFETY: the caller gives room for `length` bytes, and there are at least as many here.
        unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), length) };
        length as isize
    }
}
