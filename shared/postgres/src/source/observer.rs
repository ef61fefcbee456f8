//! Reading the source beside its pipeline: for a load's workers, and for `verify`.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::stored::unique_id;
use tidegate_core::{
    ChangeStream, Observer, Position, Result, Scope, SourceState, StreamRequest, TableReader, TableRecord, TableSchema,
};

use super::{PostgresSource, SourceOptions, Storage};
use crate::connection::{Connector, Sql, literal};
use crate::error::{Gap, PostgresError, gap};
use crate::publication::{Carried, Survey};
use crate::reader::{Purpose, Reader};
use crate::slot;
use crate::state::{Server, State};
use crate::stream::{self, Feed, Relations};
use crate::wal::{make_durable, readable_end};

pub struct PostgresObserver {
    connector: Connector,
    sql: Arc<Sql>,
    state: State,
    options: SourceOptions,
    carried: Arc<Carried>,
    remembered: Vec<Arc<TableSchema>>,
}

impl PostgresSource {
    pub(super) async fn observer(
        &self,
        stored: &SourceState,
        remembered: &[Arc<TableSchema>],
        scope: Scope,
    ) -> Result<PostgresObserver> {
        let (state, options) = (State::read(stored)?, self.options.clone());
        if let Some(link) = self.link.as_ref().filter(|_| scope == Scope::Captured) {
            // A window's own workers share its name, so that its successor can end them.
            let (connector, sql, carried) = (link.connector.clone(), link.sql.clone(), self.carried.clone());
            return Ok(PostgresObserver { connector, sql, state, options, carried, remembered: remembered.to_vec() });
        }
        let connector = Connector::new(self.url.clone(), "tidegate".to_owned()).await?;
        let sql = Arc::new(connector.sql().await?);
        let server = Server::read(&sql).await?;
        let query = "SELECT to_json(system_identifier::text) FROM pg_control_system()";
        let system: String = sql.value(query, &[], "identifying the server").await?;
        if (&system, server.database_oid) != (&state.system, state.database_oid) {
            let (recorded, given) =
                (format!("{}/{}", state.system, state.database), format!("{system}/{}", server.database));
            return Err(PostgresError::OtherSource { what: "system and database", recorded, given }.into());
        }
        // The pipeline's own tables, whatever --tables says here.
        let survey = Survey::of(&sql, remembered, server.version).await?;
        let carried = match scope {
            Scope::Captured => Carried::read(&sql, &state.publications, &survey).await?,
            Scope::Whole => Carried::whole(&survey, remembered),
        };
        Ok(PostgresObserver {
            connector,
            sql,
            state,
            options,
            carried: Arc::new(carried),
            remembered: remembered.to_vec(),
        })
    }
}

#[async_trait]
impl Observer for PostgresObserver {
    fn tables(&self) -> Vec<Arc<TableSchema>> {
        self.carried.tables.values().map(|published| published.schema.clone()).collect()
    }

    async fn reader(&self, to_load: Option<&TableRecord>) -> Result<Box<dyn TableReader>> {
        let purpose = match to_load {
            Some(record) => Purpose::Ranges { recorded: Storage::read(&record.storage, &record.schema)?.partitions },
            None => Purpose::Comparison,
        };
        Ok(Box::new(Reader::connect(self.connector.clone(), self.sql.clone(), self.carried.clone(), purpose).await?))
    }

    async fn log_end(&self) -> Result<u64> {
        make_durable(&self.sql).await?;
        Ok(readable_end(&self.sql).await?)
    }

    async fn peek(&self, from: &Position, end: u64) -> Result<Option<Box<dyn ChangeStream>>> {
        let state = State { slot: format!("tidegate_peek_{}", unique_id()), ..self.state.clone() };
        if slot::read(&self.sql, &self.state.slot).await?.is_none_or(|slot| slot.is_lost()) {
            return Err(gap(Gap::SlotGone(self.state.slot.clone())));
        }
        // A temporary slot can be read only by the connection that made it, and goes with it.
        let mut connection = self.connector.replication().await?;
        let copy = format!(
            "SELECT lsn FROM pg_copy_logical_replication_slot({}, {}, true)",
            literal(&self.state.slot),
            literal(&state.slot)
        );
        connection.query(&copy, "making a temporary copy of the slot").await?;
        let confirmed = slot::read(&self.sql, &state.slot).await?.and_then(|slot| slot.confirmed);
        let from = from.clone().max(Position::between_transactions(from.generation, confirmed.map_or(0, |lsn| lsn.0)));
        if from.log >= end {
            return Ok(None);
        }
        let request = StreamRequest { remembered: self.remembered.clone(), ..StreamRequest::at(&from) };
        let relations = Relations::new(self.sql.clone(), self.options.clone(), self.carried.clone(), &request);
        Ok(Some(Box::new(
            stream::start(connection, Feed::new(self.sql.clone(), state), relations, &request, None, None).await?,
        )))
    }
}
