//! Which roles may read which columns of the captured tables, by the source's direct grants.

use std::collections::{BTreeMap, HashSet};

use serde::{Serialize, Serializer};
use tidegate_core::{Discovered, Result};

use crate::config::{Config, Format};
use crate::error::ConfigError;
use crate::wiring;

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
    let url =
        config.source()?.postgres().ok_or_else(|| ConfigError::Unsupported("only Postgres has such grants".into()))?;
    let wanted = if let Format::PgCdc { roles: Some(roles), .. } = &config.format { &roles[..] } else { &[] };
    let captured: HashSet<_> =
        discovered.iter().filter(|table| table.status != "exclude").map(|table| &table.table).collect();
    let mut roles = Roles::new();
    for grant in wiring::postgres(config, url).grants().await? {
        let (table, columns) = (grant.table.to_string(), grant.columns.map_or(Columns::All, Columns::Only));
        if captured.contains(&table) && (wanted.is_empty() || wanted.contains(&grant.role)) {
            roles.entry(grant.role).or_default().tables.insert(table, Access { columns });
        }
    }
    Ok(roles)
}
