//! What a connector is: a checked address that can say what it needs, be examined, and be opened.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{
    Adoption, Findings, Held, Position, Result, Selection, SourceConnector, SourceState, TableName, TableRecord, Target,
};
use tidegate_events::Properties;
use tidegate_lake::{Commits, SourceDescription};

use crate::error::ConfigError;
use crate::options::{BlobAddress, Options};

/// Declares each connector's module, and lists its `SCHEME` in `ALL`.
macro_rules! schemes {
    ($connector:ty; $($(#[$condition:meta])* $module:ident,)+) => {
        $($(#[$condition])* pub mod $module;)+

        pub const ALL: &[super::ports::Scheme<$connector>] = &[$($(#[$condition])* $module::SCHEME),+];
    };
}
pub(super) use schemes;

pub struct Scheme<T: ?Sized> {
    /// Each is how a URL starts, such as `kafka://`, or else a whole word.
    pub names: &'static [&'static str],
    /// How an error lists it among the right forms.
    pub form: &'static str,
    /// Whether its URL can hold a login, and so may be kept in a secret.
    pub has_login: bool,
    /// An error must repeat nothing that could be a password.
    pub parse: fn(&str) -> Result<Box<T>, String>,
}

/// What a target wants of the source and of the window.
#[derive(Clone, Copy)]
pub struct Needs {
    /// Whole rows under their tables' present names, and not events that name each change as the log does.
    pub takes_rows: bool,
    /// It keeps them by key, so that a load can repair them.
    pub keeps_rows: bool,
    /// Unless `flush-interval` is set.
    pub flush_interval: Duration,
}

impl Needs {
    /// For a reader with no target, such as `tail` or a program's own.
    pub const ROWS: Self = Self { takes_rows: true, keeps_rows: false, flush_interval: Duration::from_secs(60) };

    pub const fn events(flush_interval: Duration) -> Self {
        Self { takes_rows: false, keeps_rows: false, flush_interval }
    }
}

/// The pipeline's settings, as far as they concern connectors.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub pipeline: &'a str,
    pub selection: &'a Selection,
    pub properties: &'a Properties,
    pub needs: Needs,
    pub overflow: Option<&'a BlobAddress>,
    /// Of the whole process, if it is known.
    pub memory: Option<u64>,
    pub keep_deleted: Option<Duration>,
    pub has_deadline: bool,
    /// Where a lake announces its commits.
    pub commits: Option<&'a Commits>,
    /// A new pipeline begins where the tool whose place it takes has left off.
    pub takes_over: bool,
}

impl Context<'_> {
    pub fn topic_prefix(&self) -> &str {
        self.properties.topic_prefix.as_deref().unwrap_or(self.pipeline)
    }
}

/// A source's address.
#[async_trait]
pub trait Database: Any + Send + Sync {
    /// Takes the options that are for its kind, and refuses those that are not.
    fn configure(&mut self, options: &Options, properties: &Properties) -> Result<(), ConfigError>;

    /// A copy that holds the remote files that its URL names, if it needs them before it connects.
    async fn with_files_read(&self) -> Result<Option<Arc<dyn Database>>> {
        Ok(None)
    }

    /// `None` if its tables' names hold their database's.
    fn name(&self) -> Option<&str>;

    /// Runs a statement of the user's, on a connection of its own.
    async fn execute(&self, _statement: &str, _context: Context<'_>) -> Result<()> {
        Ok(())
    }

    /// It connects only when it is used.
    fn connector(&self, context: Context<'_>) -> Box<dyn SourceConnector>;

    /// What a lake's manifest is to say of it.
    fn description(&self, context: Context<'_>) -> SourceDescription;

    /// Connects for `doctor`, before the checkpoint is read.
    async fn examiner(&self, context: Context<'_>) -> Result<Box<dyn Examiner>>;
}

/// What the checkpoint and the target say of a pipeline.
pub struct Past<'a> {
    /// Absent until set-up starts.
    pub state: Option<&'a SourceState>,
    /// Where the next window would start. Absent until set-up ends.
    pub resume: Option<Position>,
    /// The tables that need no load.
    pub loaded: Vec<TableName>,
    pub adopts: Adoption,
    pub is_running: bool,
}

#[async_trait]
pub trait Examiner: Send {
    /// It only reads. `past` is absent if the checkpoint could not be read.
    async fn examine(self: Box<Self>, past: Option<Past<'_>>, findings: &mut Findings) -> Result<()>;
}

/// A target's address.
#[async_trait]
pub trait TargetConnector: Any + Send + Sync {
    fn needs(&self) -> Needs;

    /// The target for one window.
    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>>;

    /// For `doctor`: the target's address and what it holds, if that can be read. It must fence no writer.
    async fn examine(
        &self,
        tables: &[TableRecord],
        context: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>>;

    /// Where it is, if it is a lake.
    fn lake(&self) -> Option<&BlobAddress> {
        None
    }
}

/// For a command or a format that is made for one kind of source or target.
pub fn downcast<T: Any>(connector: &dyn Any) -> Option<&T> {
    connector.downcast_ref()
}
