//! What the window relies on, asked of every scheme in [`targets::ALL`].
//!
//! A scheme's URL is its name followed by `$TEST_TARGET_<SCHEME>`, in which `{new}` stands for a fresh name. Without
//! that variable, its name is followed by a temporary folder, which a target that needs a server refuses.

use std::any::Any;
use std::sync::Arc;

use tidegate_core::stored::unique_id;
use tidegate_core::{
    BackfillCursor, Batch, Cell, Change, Chunk, Claim, Column, ColumnType, Delivery, Entry, ErrorKind, Findings, Held,
    Operation, Position, Present, Progress, Result, Row, Selection, Severity, Stamp, Standing, TableName, TableSchema,
    Target, Transaction,
};
use tidegate_events::Properties;

use super::ports::{Context, Database, TargetConnector};
use super::schemes::{parse_source, parse_target};
use super::sources::postgres::Postgres;
use super::targets;

/// A new, empty target.
struct Subject {
    connector: Box<dyn TargetConnector>,
    source: Box<dyn Database>,
    pipeline: String,
    selection: Selection,
    properties: Properties,
    _folder: tempfile::TempDir,
}

impl Subject {
    fn new(scheme: &str) -> Self {
        let (folder, pipeline) = (tempfile::tempdir().unwrap(), format!("p{}", unique_id()));
        let url = match scheme.strip_suffix("://") {
            Some(name) => match std::env::var(format!("TEST_TARGET_{}", name.to_uppercase())) {
                Ok(rest) => format!("{scheme}{}", rest.replace("{new}", &pipeline)),
                Err(_) => format!("{scheme}{}", folder.path().display()),
            },
            None => scheme.to_owned(),
        };
        let connector = parse_target(&url).unwrap_or_else(|reason| panic!("{url}: {reason}"));
        // With no grants to list, nothing connects to it.
        let mut source = parse_source("postgres://app@127.0.0.1/app").unwrap();
        (&mut *source as &mut dyn Any).downcast_mut::<Postgres>().unwrap().listed_roles = None;
        let (selection, properties) = (Selection::default(), Properties::parse(&[]).unwrap());
        Self { connector, source, pipeline, selection, properties, _folder: folder }
    }

    fn context(&self) -> Context<'_> {
        Context {
            pipeline: &self.pipeline,
            selection: &self.selection,
            properties: &self.properties,
            needs: self.connector.needs(),
            overflow: None,
            memory: None,
            keep_deleted: None,
            has_deadline: true,
            commits: None,
            takes_over: false,
        }
    }

    async fn window(&self, owner: &str, epoch: u64) -> Window {
        let claim = Claim { pipeline: self.pipeline.clone(), owner: owner.to_owned(), epoch, adopts: false };
        let mut target = self.connector.open(&*self.source, self.context()).await.unwrap();
        let held = target.recover(&claim).await.unwrap();
        Window { target, claim, held }
    }
}

struct Window {
    target: Box<dyn Target>,
    claim: Claim,
    held: Held,
}

impl Window {
    /// One transaction of one insert, which commits at `log`.
    async fn write(&mut self, log: u64) -> Result<()> {
        if let Some(mirror) = self.target.mirror() {
            assert!(mirror.follow(&Present { schema: &table(), generation: 1, highest_column: 1 }, Standing::Current));
        }
        let transaction = Arc::new(Transaction { id: log, name: None, start: at(log), committed_at: 0 });
        let operation = Operation::Insert(row(log));
        let change =
            Change { table: table(), transaction, position: at(log), record: log, operation, source_event: None };
        self.target
            .write(&Batch { entries: vec![Entry::Change(change)], next: at(log + 1), open: None, bytes: 0 })
            .await
    }

    async fn deliver(&mut self, log: u64) -> Result<Stamp> {
        self.write(log).await?;
        let stamp = self.claim.stamp(Progress { position: at(log + 1), ..Progress::default() });
        self.target.commit(&stamp).await.map(|_| stamp)
    }
}

fn table() -> Arc<TableSchema> {
    let id = Column { number: 1, type_id: 20, nullable: false, ..Column::new("id", ColumnType::Int64, "bigint") };
    Arc::new(TableSchema { key: vec![0], ..TableSchema::new(TableName::new("public", "t"), 1, vec![id]) })
}

fn row(id: u64) -> Row {
    Row::from_iter([Cell::Value(id.to_string().as_bytes())])
}

fn at(log: u64) -> Position {
    Position::between_transactions(1, log)
}

/// `committed` is a stamp that [`Window::deliver`] returned.
#[track_caller]
fn assert_holds(held: &Held, committed: &Stamp) {
    let mut expected = Some(committed.clone());
    match held.delivery {
        Delivery::Atomic => {}
        // It knows only its last change.
        Delivery::Resumable => expected.iter_mut().for_each(|stamp| stamp.progress.position.log -= 1),
        Delivery::AtLeastOnce => expected = None,
    }
    assert_eq!(held.stamp, expected);
}

/// Makes each function a test that runs on every scheme.
macro_rules! for_every_scheme {
    ($(async fn $name:ident($subject:ident: Subject) $body:block)+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            for scheme in targets::ALL.iter().flat_map(|scheme| scheme.names) {
                println!("{scheme}");
                let $subject = Subject::new(scheme);
                async $body.await;
            }
        }
    )+};
}

for_every_scheme! {
    async fn the_next_window_finds_the_last_commit(subject: Subject) {
        let mut first = subject.window("us", 1).await;
        assert_eq!(first.held.stamp, None);
        first.deliver(10).await.unwrap();
        first.write(20).await.unwrap();
        assert!(first.target.pending().has_writes);
        let last = first.deliver(30).await.unwrap();
        assert!(!first.target.pending().has_writes);
        first.target.close().await;
        assert_holds(&subject.window("us", 2).await.held, &last);
    }

    async fn any_writers_stamp_is_shown_for_the_window_to_judge(subject: Subject) {
        let last = subject.window("us", 5).await.deliver(10).await.unwrap();
        assert_holds(&subject.window("us", 4).await.held, &last);
        assert_holds(&subject.window("them", 9).await.held, &last);
    }

    async fn a_frozen_window_cannot_commit_after_its_successor(subject: Subject) {
        let mut frozen = subject.window("us", 1).await;
        frozen.deliver(10).await.unwrap();
        let last = subject.window("us", 2).await.deliver(20).await.unwrap();
        if frozen.held.delivery != Delivery::AtLeastOnce {
            let refusal = frozen.deliver(20).await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Conflict, "{refusal}");
        }
        assert_holds(&subject.window("us", 3).await.held, &last);
    }

    async fn an_atomic_target_forgets_what_was_not_committed(subject: Subject) {
        let mut killed = subject.window("us", 1).await;
        if killed.held.delivery != Delivery::Atomic {
            return;
        }
        let last = killed.deliver(10).await.unwrap();
        killed.write(20).await.unwrap();
        if let Err(error) = killed.target.discard().await {
            assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
            killed.target.recover(&killed.claim).await.unwrap();
        }
        assert!(!killed.target.pending().has_writes);
        killed.write(20).await.unwrap();
        assert_holds(&subject.window("us", 2).await.held, &last);
    }

    async fn a_load_goes_on_from_its_cursor_past_an_empty_chunk(subject: Subject) {
        let mut first = subject.window("us", 1).await;
        for (rows, starts_table) in [(Vec::new(), true), (vec![row(1), row(2)], false), (Vec::new(), false)] {
            let chunk = Chunk {
                load: 1,
                table: table(),
                rows,
                source_keys: Vec::new(),
                at: at(10),
                starts_table,
                ends_table: false,
                ends_backfill: false,
                repeats: false,
                merges: false,
                is_incremental: false,
            };
            first.target.load(&chunk).await.unwrap();
        }
        let backfill = BackfillCursor { load: 1, after: Some(vec!["2".to_owned()]) };
        let stamp = first.claim.stamp(Progress { position: at(10), backfill });
        first.target.commit(&stamp).await.unwrap();
        let held = subject.window("us", 2).await.held;
        assert_eq!(held.stamp, Some(stamp).filter(|_| held.delivery != Delivery::AtLeastOnce));
    }

    async fn examining_shows_the_stamp_and_fences_nobody(subject: Subject) {
        let (mut running, mut findings) = (subject.window("us", 1).await, Findings::default());
        let last = running.deliver(10).await.unwrap();
        let (address, held) = subject.connector.examine(&[], subject.context(), &mut findings).await.unwrap().unwrap();
        assert_eq!(address, running.target.address());
        assert_holds(&held, &last);
        assert!(findings.0.iter().all(|finding| finding.severity != Severity::Blocker), "{findings:?}");
        running.deliver(20).await.unwrap();
    }
}
