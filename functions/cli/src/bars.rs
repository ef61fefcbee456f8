//! Progress bars on standard error, when that is a terminal.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use tidegate_pipeline::internal::{Meter, Reading};

use crate::text::printable;

const TEMPLATE: &str = "{msg:40!} {wide_bar} {percent:>3}% {human_pos} rows, {eta} left";

/// The job in hand. Jobs come one at a time.
fn current() -> MutexGuard<'static, Option<ProgressBar>> {
    static CURRENT: Mutex<Option<ProgressBar>> = Mutex::new(None);
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn meter() -> Meter {
    if std::io::stderr().is_terminal() { Meter::new(show) } else { Meter::default() }
}

fn show(Reading { job, done, total }: Reading<'_>) {
    let (job, mut current) = (printable(job), current());
    current.take_if(|bar| bar.message() != job).inspect(|bar| bar.finish_and_clear());
    let bar = current.get_or_insert_with(|| {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        // What earlier runs have done says nothing of this one's speed.
        let bar = ProgressBar::new(total).with_style(style).with_message(job).with_position(done);
        bar.reset_eta();
        bar.tick();
        bar
    });
    bar.set_length(total);
    bar.set_position(done);
}

pub fn clear() {
    current().take().inspect(|bar| bar.finish_and_clear());
}

/// Standard error, for lines that must not run into the bar.
pub struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let write = || std::io::stderr().write_all(bytes).map(|()| bytes.len());
        current().as_ref().map_or_else(write, |bar| bar.suspend(write))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}
