//! Librarian's command line, turned into native options. Its long flags `--source`, `--target`, `--id` and `--config`
//! are native already.

use std::io::Write;

use clap::Subcommand;
use tidegate_pipeline::internal::librarian::{Snapshot, fields_of};
use tidegate_pipeline::internal::{Inspect, start_logging};
use tidegate_pipeline::{Error, Options};

use crate::LOG_FORMAT;
use crate::output::Output;

#[derive(Clone, Subcommand)]
pub enum ArchiverCommand {
    /// `run`, with Librarian's events, default names and HTTP routes
    Replicate {
        /// The same as --source
        #[arg(short, value_name = "URL")]
        s: Option<String>,
        /// The same as --target
        #[arg(short, value_name = "URL")]
        t: Option<String>,
        /// The same as --id
        #[arg(short, value_name = "NAME")]
        i: Option<String>,
        /// The same as --flush-rows; 0 leaves that as it is
        #[arg(long, value_name = "COUNT", default_value_t = 0)]
        source_checkpoint_batch_size: u64,
        /// The same as --flush-interval; 0 leaves that as it is
        #[arg(long, value_name = "DURATION")]
        target_flush_timeout: Option<String>,
    },
    /// Export one query to Parquet, as a YAML file describes it
    Snapshot {
        /// The same as --config
        #[arg(short, value_name = "FILE")]
        c: Option<String>,
    },
    /// Serve /health, and do nothing else
    Start,
}

impl ArchiverCommand {
    pub fn add_to(&self, options: Options) -> Result<Options, Error> {
        let (format, mut given) = (("format", Some("librarian".to_owned())), vec![("log-level", log_level())]);
        match self.clone() {
            Self::Replicate { s, t, i, source_checkpoint_batch_size: rows, target_flush_timeout: timeout } => {
                let is_zero = |text: &String| !text.contains(|c| matches!(c, '1'..='9')) && text.starts_with('0');
                given.extend([format, ("source", s), ("target", t), ("id", i)]);
                given.push(("flush-rows", (rows > 0).then(|| rows.to_string())));
                given.push(("flush-interval", timeout.filter(|text| !is_zero(text))));
            }
            Self::Snapshot { c } => given.push(("config", c)),
            Self::Start => given.push(format),
        }
        let mut given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.try_fold(options, |options, (name, value)| options.with(name, &value))
    }
}

/// An unknown level leaves the default.
fn log_level() -> Option<String> {
    match std::env::var("LIBRARIAN_LOG_LEVEL").ok()?.to_lowercase() {
        level if ["debug", "info", "warn", "warning", "error"].contains(&level.as_str()) => Some(level),
        level => ["dpanic", "panic", "fatal"].contains(&level.as_str()).then(|| "error".to_owned()),
    }
}

pub async fn snapshot(options: Options) -> Result<(), Error> {
    let snapshot = Snapshot::new(options).await?;
    start_logging(&snapshot.pipeline, LOG_FORMAT);
    let (folder, catalog) = snapshot.take().await?;
    let output = Output { json: Inspect::new(&snapshot.pipeline).prints_json(), events_own_stdout: false };
    output.print(&catalog, &format!("Wrote {} rows to {folder}.", catalog["num_records_processed"]));
    Ok(())
}

#[derive(Clone, Subcommand)]
pub enum SchemaCommand {
    /// Print the Parquet fields for a CREATE TABLE statement
    Generate {
        /// [default: LIBRARIAN_DB, or postgres]
        #[arg(long, value_name = "KIND")]
        db: Option<String>,
        /// [default: LIBRARIAN_QUERY]
        #[arg(long, short, value_name = "STATEMENT", allow_hyphen_values = true)]
        query: Option<String>,
    },
}

impl SchemaCommand {
    pub fn run(self) -> Result<(), Error> {
        let (Self::Generate { db, query }, variable) = (self, |name| std::env::var(name).ok());
        let database = db.or_else(|| variable("LIBRARIAN_DB")).unwrap_or_else(|| "postgres".to_owned());
        let fields = fields_of(&database, &query.or_else(|| variable("LIBRARIAN_QUERY")).unwrap_or_default())?;
        drop(std::io::stdout().write_all(fields.as_bytes()));
        Ok(())
    }
}
