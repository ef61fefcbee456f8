use tidegate_core::{fault, faults};

faults! {
    pub enum AccessError {
        BadResource { text: String, reason: &'static str } => fault!("access.bad_resource", Config,
            "{text:?} is not a resource: {reason}", "Write db, db.schema, db.schema.table or db.schema.table.column"),

        BadTag(text: String) => fault!("access.bad_tag", Config,
            "{text:?} is not a tag", "Write it as KEY=VALUE. Nothing was changed"),

        RepeatedTag(key: String) => fault!("access.repeated_tag", Config,
            "the tag `{key}` is given twice, and can have only one value", "Nothing was changed"),

        UnknownKey { taxonomy: String, key: String, known: String, hint: String } =>
            fault!("access.unknown_key", Config, "{taxonomy} has no tag {key:?}; it has {known}")
            .with_remedy(format!("{hint} Nothing was changed").trim_start()),

        UnknownValue { taxonomy: String, key: String, value: String, known: String } =>
            fault!("access.unknown_value", Config,
            "{taxonomy} has no value {value:?} for `{key}`; it has {known}", "Nothing was changed"),

        BadPolicy { path: String, reason: String } => fault!("access.bad_policy", Config,
            "{path} is not a policy file: {reason}"),

        BadLength { what: &'static str, least: usize, most: usize, length: usize } =>
            fault!("access.bad_length", Config,
            "the {what} must have {least} to {most} characters, and has {length}", "Nothing was changed"),

        BadExpiry(days: i64) => fault!("access.bad_expiry", Config,
            "an override must expire in the future, and within {days} days",
            "For a lasting change use `tidegate acl set`"),

        Unregistered { resource: String, registry: String } => fault!("access.unregistered", Stop,
            "{resource} is not in {registry}, and inherits no tag", "`tidegate acl list` shows what is"),

        Contended(resource: String) => fault!("access.contended", Transient,
            "others keep changing {resource}", "Nothing was changed; try again"),

        Unconfirmed { cause: String } => fault!("access.unconfirmed", Transient,
            "{cause}", "The change may have been made: `tidegate acl history` shows, and it is safe to repeat"),

        Sqlite { path: String, cause: String } => fault!("access.sqlite", Stop,
            "cannot use the registry {path}: {cause}", "Check that --registry names a SQLite file that can be written"),

        NotARegistry(address: String) => fault!("access.not_a_registry", Stop,
            "{address} is not an access registry, whose keys are resource_id and entry",
            "Name a new table in --registry"),

        EmptyRegistry(registry: String) => fault!("access.empty_registry", Stop,
            "{registry} is empty or missing, so a sync would only remove tags",
            "Check --registry, or register a resource first"),

        NoCatalog(database: String) => fault!("access.no_catalog", Stop,
            "there is no database {database}", "Check --catalog and AWS_REGION, or run a window, which creates it"),

        UnknownLake { lake: String, cause: String } => fault!("access.unknown_lake", Stop,
            "the tables of {lake} cannot be matched with the registry: {cause}",
            "Let its pipeline commit a change, or delete them from Glue"),

        Unsettled(object: String) => fault!("access.unsettled", Transient,
            "the tags of {object} still differ after they were set",
            "Something else is changing them; run the sync again"),

        OutOfTime => fault!("access.out_of_time", Transient,
            "the sync ran out of time", "The next one goes on with what is left; give the function a longer time-out"),
    }
}
