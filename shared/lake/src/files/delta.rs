//! The changes of one future delta, packed as they arrived.
//!
//! They become Arrow columns only when the file is made. Growing a builder for each column of hundreds of tables at once
//! would fragment memory to several times what they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tidegate_core::{Cell, Change, Result, Row, TableSchema};

use super::buffer::{ChangeStamp, RowBuffer, weight};
use super::packer::writer_for;
use crate::columns::FileColumn;
use crate::error::LakeError;

const STAMP_BYTES: usize = 33;
const SMALLEST_PAGE: usize = 8 << 10;
/// Below the size from which the allocator asks the kernel for fresh memory each time.
const LARGEST_PAGE: usize = 256 << 10;
/// So much is converted and then encoded, while it is still in the processor's cache.
const BATCH_BYTES: usize = 1 << 20;

pub struct Delta {
    pub schema: Arc<TableSchema>,
    pub columns: Vec<FileColumn>,
    pub rows: u64,
    pub last_seq: i64,
    full_pages: Vec<Bytes>,
    page: BytesMut,
    /// What it takes here or as Arrow, whichever is more.
    pub bytes: usize,
}

impl Delta {
    pub fn new(schema: Arc<TableSchema>, columns: Vec<FileColumn>) -> Self {
        Self { schema, columns, rows: 0, last_seq: 0, full_pages: Vec::new(), page: BytesMut::new(), bytes: 0 }
    }

    /// `operation` is `I`, `U`, `D` or `T`. A truncate has no row.
    pub fn push(&mut self, operation: u8, row: Option<&Row>, seq: i64, change: &Change) {
        let Some(row) = row else {
            return self.push(operation, Some(&self.columns.iter().map(|_| Cell::Null).collect()), seq, change);
        };
        let needed = STAMP_BYTES + row.size();
        if self.page.capacity() - self.page.len() < needed {
            let next = BytesMut::with_capacity(
                (self.bytes / 8).next_power_of_two().clamp(SMALLEST_PAGE, LARGEST_PAGE).max(needed),
            );
            // What a page leaves unused is memory too.
            self.bytes += self.page.capacity() - self.page.len();
            self.full_pages.push(std::mem::replace(&mut self.page, next).freeze());
        }
        self.page.put_u8(operation);
        for field in [seq, change.transaction.committed_at, change.position.log as i64, change.position.index as i64] {
            self.page.put_i64(field);
        }
        self.page.put_slice(row.as_bytes());
        self.bytes += STAMP_BYTES + weight(&self.schema, row);
        (self.rows, self.last_seq) = (self.rows + 1, seq);
    }

    /// Frees each page as it goes, and adds the values that go to `__exact` to `exact_values`.
    pub fn encode(self, epoch: u64, exact_values: &AtomicU64) -> Result<Bytes> {
        let empty_buffer = || RowBuffer::for_delta(self.schema.clone(), &self.columns);
        let mut buffer = empty_buffer();
        let mut writer = writer_for(buffer.fields.clone(), self.rows as usize)?;
        let mut write = |full: RowBuffer| -> Result<()> {
            exact_values.fetch_add(full.exact_values, Ordering::Relaxed);
            Ok(writer.write(&full.finish(epoch)?).map_err(LakeError::encoding)?)
        };
        for mut page in self.full_pages.into_iter().chain([self.page.freeze()]) {
            if buffer.bytes >= BATCH_BYTES {
                write(std::mem::replace(&mut buffer, empty_buffer()))?;
            }
            while page.has_remaining() {
                let (operation, [seq, time, position, index]) =
                    (page.get_u8(), std::array::from_fn(|_| page.get_i64()));
                let row =
                    Row::split_from(&mut page, self.columns.len()).expect("a source gives each row its table's width");
                buffer.push_change(&row, ChangeStamp { operation, seq, time, position, index })?;
            }
        }
        write(buffer)?;
        Ok(writer.into_inner().map_err(LakeError::encoding)?.into())
    }
}
