//! A limit on the rows that a process reads each second, shared by its workers.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::{Result, Row, Rows, TableReader};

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
        Paced { pace: self.clone(), reader, unread: Vec::new().into_iter(), is_last: false }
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
    unread: std::vec::IntoIter<Row>,
    is_last: bool,
}

impl Paced<'_> {
    pub async fn next(&mut self) -> Result<Rows> {
        let Some(rate) = self.pace.rows_per_second else { return self.reader.next().await };
        if self.unread.len() == 0 {
            let read = self.reader.next().await?;
            (self.unread, self.is_last) = (read.rows.into_iter(), read.last);
        }
        let rows: Vec<_> = self.unread.by_ref().take(rate.div_ceil(STEPS_PER_SECOND) as usize).collect();
        tokio::time::sleep_until(self.pace.book(rows.len(), rate)).await;
        Ok(Rows { rows, last: self.is_last && self.unread.len() == 0 })
    }
}
