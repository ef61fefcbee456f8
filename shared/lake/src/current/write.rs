//! Writes data files. Each is one row group with the key's columns last, so that one request for its end brings both
//! its footer and its keys. Engines go by field id, so the order is nothing to them.

use arrow_array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterPropertiesBuilder;
use tidegate_core::Result;

use super::state::Wanted;
use super::table_files::{DATA, TableFiles};
use crate::error::LakeError;
use crate::files::{compute, properties_for, writer_with};
use crate::iceberg::{DataFile, Statistics};

/// Rows that compress very well would otherwise make a file that takes long to search.
const MOST_ROWS: usize = 2 << 20;
/// An unchanged TOASTed value is fetched with the rest of its page.
const PAGE_BYTES: usize = 256 << 10;

/// The ending of a file that was closed for being full. Its size does not show that, if its rows compress well.
pub const FULL: &str = "-full.parquet";

pub struct DataWriter {
    files: TableFiles,
    sequence: i64,
    file_bytes: usize,
    /// Places in a batch, which has the stored columns and then `__exact`.
    order: Vec<usize>,
    open: Option<ArrowWriter<Vec<u8>>>,
    written: Vec<DataFile>,
}

impl DataWriter {
    pub fn new(files: &TableFiles, sequence: i64, wanted: &Wanted, file_bytes: u64) -> Self {
        let key = wanted.columns.key_places();
        let order = (0..wanted.columns.all.len() + 2).filter(|place| !key.contains(place)).chain(key.clone()).collect();
        Self { files: files.clone(), sequence, file_bytes: file_bytes as usize, order, open: None, written: Vec::new() }
    }

    /// `batches` runs off the async threads.
    pub async fn write(
        &mut self,
        mut batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<()> {
        loop {
            let (mut open, order, file_bytes) = (self.open.take(), self.order.clone(), self.file_bytes);
            let is_full;
            (self.open, batches, is_full) = compute(move || {
                let is_full = fill(&mut open, &mut batches, &order, file_bytes)?;
                Ok((open, batches, is_full))
            })
            .await?;
            if !is_full {
                return Ok(());
            }
            self.close(FULL).await?;
        }
    }

    /// The files since the last call, all uploaded.
    pub async fn flush(&mut self) -> Result<Vec<DataFile>> {
        self.close(".parquet").await.map(|()| std::mem::take(&mut self.written))
    }

    async fn close(&mut self, ending: &str) -> Result<()> {
        let Some(mut writer) = self.open.take() else { return Ok(()) };
        let (footer, bytes) = compute(move || {
            let footer = writer.finish().map_err(LakeError::encoding)?;
            Ok((footer, std::mem::take(writer.inner_mut())))
        })
        .await?;
        let file = DataFile {
            url: self.files.new_url(DATA, self.sequence, ending),
            rows: footer.file_metadata().num_rows() as u64,
            bytes: bytes.len() as u64,
            statistics: Statistics::of(&footer),
            ..DataFile::default()
        };
        self.files.put(&file.url, bytes).await.map(|()| self.written.push(file))
    }
}

/// Returns whether the file is full, in which case batches may be left.
fn fill(
    open: &mut Option<ArrowWriter<Vec<u8>>>,
    batches: &mut impl Iterator<Item = Result<RecordBatch>>,
    order: &[usize],
    file_bytes: usize,
) -> Result<bool> {
    for batch in batches {
        let batch = batch?.project(order).map_err(LakeError::encoding)?;
        let writer = match open {
            _ if batch.num_rows() == 0 => continue,
            Some(writer) => writer,
            None => {
                // Each column's open page and dictionary count towards the file's size before they are compressed.
                let page_bytes = (file_bytes / 8 / batch.num_columns()).clamp(1 << 10, PAGE_BYTES);
                let properties = properties(batch.num_rows()).set_data_page_size_limit(page_bytes);
                open.insert(writer_with(
                    batch.schema(),
                    properties.set_dictionary_page_size_limit(page_bytes.min(64 << 10)),
                )?)
            }
        };
        writer.write(&batch).map_err(LakeError::encoding)?;
        if writer.in_progress_size() >= file_bytes || writer.in_progress_rows() >= MOST_ROWS {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `rows` is the least that the file will have.
pub fn properties(rows: usize) -> WriterPropertiesBuilder {
    properties_for(rows)
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(2 * MOST_ROWS))
}
