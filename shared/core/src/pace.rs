//! A limit on the rows that a process reads each second, shared by its workers.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::{Result, Rows, TableReader};

const STEPS_PER_SECOND: u64 = 10;

#[derive(Clone)]
pub struct Pace {
    rows_per_second: Option<u64>,
    /// When the rows handed out so far will have been paid for.
    paid_until: Arc<Mutex<Instant>>,
}

impl Pace {
    pub fn new(rows_per_second: Option<u64>) -> Self {
        Self { rows_per_second, paid_until: Arc::new(Mutex::new(Instant::now())) }
    }

    /// What one of `workers` should ask the source for at a time, so that a slow read holds no long transaction.
    pub fn rows_at_once(&self, workers: usize) -> Option<usize> {
        self.rows_per_second.map(|rate| (rate as usize / workers.max(1)).max(2))
    }

    pub fn of<'a>(&self, reader: &'a mut dyn TableReader) -> Paced<'a> {
        Paced { pace: self.clone(), reader, unread: Rows::default() }
    }

    fn book(&self, rows: usize, rate: u64) -> Instant {
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        let unused = Instant::now().checked_sub(Duration::from_secs(1) / STEPS_PER_SECOND as u32);
        *paid_until = unused.map_or(*paid_until, |unused| unused.max(*paid_until));
        *paid_until += Duration::from_secs_f64(rows as f64 / rate as f64);
        *paid_until
    }
}

/// Like its reader, it must be dropped if a call is cancelled.
pub struct Paced<'a> {
    pace: Pace,
    pub reader: &'a mut dyn TableReader,
    unread: Rows,
}

impl Paced<'_> {
    pub async fn next(&mut self, most: usize) -> Result<Rows> {
        if self.unread.rows.is_empty() {
            self.unread = self.reader.next().await?;
        }
        let Some(rate) = self.pace.rows_per_second else { return Ok(self.unread.take_first(most)) };
        let read = self.unread.take_first(most.min(rate.div_ceil(STEPS_PER_SECOND) as usize));
        tokio::time::sleep_until(self.pace.book(read.rows.len(), rate)).await;
        Ok(read)
    }
}
