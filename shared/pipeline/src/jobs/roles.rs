//! Which roles may read which columns of the captured tables, by the source's grants, direct or inherited.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use tidegate_core::{Discovered, Result};

use crate::config::Config;
use crate::connectors::downcast;
use crate::connectors::sources::postgres::Postgres;
use crate::error::ConfigError;

/// By role, then by table.
pub type Roles = BTreeMap<String, Role>;

#[derive(Default, Serialize)]
pub struct Role {
    pub tables: BTreeMap<String, Access>,
}

#[derive(Serialize)]
pub struct Access {
    pub columns: Columns,
}

pub enum Columns {
    All,
    Only(Vec<String>),
}

impl Serialize for Columns {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if let Self::Only(names) = self { names.serialize(output) } else { "*".serialize(output) }
    }
}

pub async fn read(config: &Config, discovered: &[Discovered]) -> Result<Roles> {
    let postgres = downcast::<Postgres>(config.source()?)
        .ok_or_else(|| ConfigError::Unsupported("only Postgres has such grants".into()))?;
    let ((_, readers), mut roles) = (postgres.grants(&postgres.source(config.context())).await?, Roles::new());
    for Discovered { table, .. } in discovered.iter().filter(|table| table.status != "exclude") {
        for (role, columns) in readers.get(table).into_iter().flat_map(|readers| readers.iter()) {
            let columns = columns.clone().map_or(Columns::All, Columns::Only);
            roles.entry(role.clone()).or_default().tables.insert(table.clone(), Access { columns });
        }
    }
    Ok(roles)
}
