//! The slot, the publication, and the connector whose place is taken.

use tidegate_core::Expression;

use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub struct Replication {
    /// Kafka Connect keeps offsets under it.
    pub connector_name: Option<String>,
    /// Debezium's slot, if there is one, may be of a plugin that tidegate cannot read.
    pub names_other_plugin: bool,
    pub autocreate: Option<Autocreate>,
    pub failover: Option<bool>,
    pub identities: Vec<(Expression, ReplicaIdentity)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Autocreate {
    AllTables,
    Filtered,
    NoTables,
    Disabled,
}

#[derive(Clone, Debug)]
pub enum ReplicaIdentity {
    Default,
    Full,
    Index(String),
}

impl Replication {
    pub(super) fn read(reader: &mut Reader) -> Self {
        if reader.switch("slot.drop.on.stop", false) {
            reader.warn(
                "slot.drop.on.stop has no effect, because a dropped slot loses changes. The slot keeps WAL until \
                 `tidegate teardown`"
                    .to_owned(),
            );
        }
        if reader.text("slot.stream.params").is_some_and(|parameters| !parameters.trim().is_empty()) {
            reader.refuse(
                "slot.stream.params is not supported: tidegate sets the stream's options itself. To leave tables out, \
                 use table.exclude.list"
                    .to_owned(),
            );
        }
        let plugins = [
            ("pgoutput", false),
            ("decoderbufs", true),
            ("wal2json", true),
            ("wal2json_rds", true),
            ("wal2json_streaming", true),
            ("wal2json_rds_streaming", true),
        ];
        let modes = [
            ("all_tables", Autocreate::AllTables),
            ("filtered", Autocreate::Filtered),
            ("no_tables", Autocreate::NoTables),
            ("disabled", Autocreate::Disabled),
        ];
        let identities = |list: &str| Expression::split_list(list).iter().map(|entry| identity(entry)).collect();
        Self {
            connector_name: reader.text("name"),
            names_other_plugin: reader.choice("plugin.name", &plugins),
            autocreate: reader.chosen("publication.autocreate.mode", &modes),
            failover: reader.chosen("slot.failover", &[("false", false), ("true", true)]),
            identities: reader.parse("replica.identity.autoset.values", identities).unwrap_or_default(),
        }
    }
}

/// `TABLES:IDENTITY`
fn identity(entry: &str) -> Result<(Expression, ReplicaIdentity), String> {
    let (tables, identity) = entry.rsplit_once(':').unwrap_or_default();
    let identity = identity.to_lowercase();
    let identity = match identity.split_whitespace().collect::<Vec<_>>()[..] {
        ["default"] => ReplicaIdentity::Default,
        ["full"] => ReplicaIdentity::Full,
        ["index", name] => ReplicaIdentity::Index(name.to_owned()),
        ["nothing"] => return Err(format!("`{entry}` would make updates and deletes of those tables fail")),
        _ => return Err(format!("write `{entry}` as TABLES:DEFAULT, TABLES:FULL or TABLES:INDEX NAME")),
    };
    Ok((Expression::ignoring_case(tables.trim())?, identity))
}
