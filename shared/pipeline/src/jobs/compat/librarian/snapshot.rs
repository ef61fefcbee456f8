//! `archiver snapshot`: one query's rows as Parquet files, and then `catalog.json`, which says whether they are whole.

use chrono::Utc;
use serde_json::{Value, json};
use tidegate_compat::librarian_archive::ArchiveWriter;
use tidegate_core::stored::unique_id;
use tidegate_core::{BlobStore, Result, fault};
use tidegate_postgres::QueryRows;

use crate::compat::librarian::Archive;
use crate::config::load_archive;
use crate::config::secrets::{SOURCE, reveal};
use crate::connectors::downcast;
use crate::connectors::sources::postgres::Postgres;
use crate::error::{ConfigError, Error};
use crate::options::Options;
use crate::pipeline::Pipeline;
use crate::stores;

pub struct Snapshot {
    archive: Archive,
    /// It only holds the settings.
    pub pipeline: Pipeline,
}

impl Snapshot {
    pub async fn new(options: Options) -> Result<Self, Error> {
        crate::pipeline::choose_tls_provider();
        let (config, archive) = load_archive(options).await?;
        if !config.columns.is_empty() {
            let reason =
                "column rules cannot be applied to a query. Leave those columns out of it, and unset `columns`";
            return Err(ConfigError::Unsupported(reason.into()).into());
        }
        Ok(Self { pipeline: Pipeline::of(config, Vec::new(), archive.warnings.clone()), archive })
    }

    /// Returns the folder that it wrote, and what `catalog.json` there says.
    pub async fn take(&self) -> Result<(String, Value), Error> {
        self.pipeline.warn_of_file();
        let (archive, id, start_time) = (&self.archive, uuid(), Utc::now());
        let (store, config) =
            (stores::blobs(&archive.destination).await?, reveal(&self.pipeline.config, SOURCE, None).await?);
        let Postgres { url, .. } =
            downcast(config.source()?).ok_or_else(|| ConfigError::Unsupported("a snapshot needs Postgres".into()))?;
        let mut rows = QueryRows::open(url.clone(), &archive.query).await?;
        if rows.columns.len() != archive.columns.len() {
            let reason =
                format!("it has {} fields, and the query gives {}", archive.columns.len(), rows.columns.join(", "));
            return Err(ConfigError::Invalid { origin: archive.columns_origin.clone(), reason }.into());
        }
        let mut written = 0;
        let outcome = self.write(&mut rows, &*store, &id, &mut written).await;
        let catalog = json!({
            "id": id,
            "start_time": start_time,
            "end_time": Utc::now(),
            "source": archive.source_name,
            "num_source_records": rows.count,
            "num_records_processed": written,
            "success": outcome.is_ok() && written == rows.count,
        });
        outcome.and(store.put(&format!("{id}/catalog.json"), catalog.to_string().into()).await)?;
        let folder = format!("{}/{id}", store.address());
        if written != rows.count {
            let counted = rows.count;
            let miscounted = fault!(
                "librarian.miscounted",
                Stop,
                "the query counted {counted} rows and then gave {written}, so {folder} is not marked a success",
                "Use a query that repeats"
            );
            return Err(miscounted.into());
        }
        Ok((folder, catalog))
    }

    async fn write(&self, rows: &mut QueryRows, store: &dyn BlobStore, folder: &str, written: &mut u64) -> Result<()> {
        let (mut writer, mut read) = (ArchiveWriter::new(self.archive.columns.clone()), 0);
        loop {
            let row = rows.next().await?;
            let is_over = row.is_none();
            read += u64::from(!is_over);
            row.map(|row| writer.push(row)).transpose()?;
            if (is_over || Some(read - *written) == self.archive.rows_per_file)
                && let Some(file) = writer.finish_file()?
            {
                store.put(&format!("{folder}/{}.parquet", uuid()), file).await?;
                *written = read;
            }
            if is_over {
                return Ok(());
            }
        }
    }
}

fn uuid() -> String {
    let id = unique_id();
    [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-")
}
