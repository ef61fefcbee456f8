//! From a connector's connection properties to the source's URL.

use tidegate_core::url::{Parts, decode_lossy, encode, with_parameter};

use super::file::Config;
use crate::options::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    Mongo,
}

const POSTGRES_TLS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
const JAVA_STORES: [&str; 3] = ["database.sslpassword", "mongodb.ssl.keystore", "mongodb.ssl.truststore"];

/// Whether `--source` takes its place. What asks for TLS stays, so that a new address is no less safe.
pub fn is_address(name: &str) -> bool {
    let of_postgres = |rest: &str| ["hostname", "port", "user", "password", "dbname", "sslpassword"].contains(&rest);
    name.strip_prefix("database.").is_some_and(of_postgres)
        || name.starts_with("mongodb.") && !["mongodb.name", "mongodb.ssl.enabled"].contains(&name)
}

impl Kind {
    pub fn take(config: &mut Config) -> Result<Self, String> {
        let class = config.remove("connector.class").unwrap_or_default();
        let is_debezium = class.starts_with("io.debezium.") || !class.contains('.');
        match class.rsplit('.').next().unwrap_or_default().trim_end_matches("Connector") {
            "Postgres" if is_debezium => Ok(Self::Postgres),
            "MongoDb" if is_debezium => Ok(Self::Mongo),
            _ => Err(format!(
                "its connector.class is `{class}`. tidegate runs Debezium's PostgresConnector and MongoDbConnector"
            )),
        }
    }

    /// A source that is given stands, and gains the file's slot and publication.
    pub fn take_source(self, config: &mut Config, given: &Options, problems: &mut Vec<String>) -> String {
        if given.values.contains_key("source-secret") {
            config.retain(|name, _| !["database.password", "mongodb.password"].contains(&name.as_str()));
        }
        if given.values.contains_key("source-ca") {
            config.retain(|name, _| !name.starts_with("mongodb.ssl.truststore") && name != "database.sslrootcert");
        }
        for name in JAVA_STORES.into_iter().filter(|name| config.remove(*name).is_some()) {
            problems.push(format!("{name} is for a Java key store. Give --source with PEM files in its place"));
        }
        let url = given.list("source").pop();
        match self {
            Self::Postgres => {
                let url = url.unwrap_or_else(|| postgres_url(config, problems));
                let mut url = with_postgres_tls(url, config);
                for (parameter, default) in [("slot", "debezium"), ("publication", "dbz_publication")] {
                    let name = config.remove(&format!("{parameter}.name"));
                    url = with_parameter(&url, parameter, name.as_deref().unwrap_or(default));
                }
                url
            }
            Self::Mongo => {
                let scope = take_scope(config, problems);
                let url = url.unwrap_or_else(|| mongo_url(config, &scope.0, problems));
                within_scope(url, scope, config, problems)
            }
        }
    }
}

fn login(user: &str, password: Option<String>) -> String {
    format!("{}{}@", encode(user), password.map(|password| format!(":{}", encode(&password))).unwrap_or_default())
}

fn postgres_url(config: &mut Config, problems: &mut Vec<String>) -> String {
    let [hosts, user, database] = ["hostname", "user", "dbname"].map(|name| {
        let name = format!("database.{name}");
        let value = config.remove(&name);
        // One that could not be looked up has a problem of its own.
        if value.is_none() && !problems.iter().any(|problem| problem.starts_with(&name)) {
            problems.push(format!("{name} must be set, or else --source"));
        }
        value.unwrap_or_default()
    });
    let port = config.remove("database.port").unwrap_or_else(|| "5432".to_owned());
    if port.parse::<u16>().is_err() {
        problems.push(format!("database.port: `{port:.40}` is not a number up to 65535"));
    }
    let server = |host: &str| match host.trim() {
        host if host.matches(':').count() > 1 && !host.starts_with('[') => format!("[{host}]:{port}"),
        host if host.contains(':') && !host.ends_with(']') => host.to_owned(),
        host => format!("{host}:{port}"),
    };
    if hosts.contains(['/', '@', '?']) {
        problems.push("database.hostname must hold only the names of hosts".to_owned());
    }
    let servers: Vec<_> = hosts.split(',').map(server).collect();
    let login = login(&user, config.remove("database.password"));
    format!("postgres://{login}{}/{}", servers.join(","), encode(&database))
}

fn with_postgres_tls(mut url: String, config: &mut Config) -> String {
    for parameter in POSTGRES_TLS {
        url = config
            .remove(&format!("database.{parameter}"))
            .iter()
            .fold(url, |url, value| with_parameter(&url, parameter, value));
    }
    if config.remove("database.ssl").is_some_and(|ssl| ssl.eq_ignore_ascii_case("true")) {
        url = with_parameter(&url, "sslmode", "verify-full");
    }
    url
}

/// The database and the collection of `capture.scope`.
fn take_scope(config: &mut Config, problems: &mut Vec<String>) -> (String, Option<String>) {
    let scope = config.remove("capture.scope").map(|scope| scope.to_lowercase());
    let target = config.remove("capture.target").unwrap_or_default();
    match (scope.as_deref(), target.split_once('.')) {
        (None | Some("deployment"), _) => Default::default(),
        (Some("database"), None) if !target.is_empty() => (target, None),
        (Some("collection"), Some((database, collection))) => (database.to_owned(), Some(collection.to_owned())),
        _ => {
            problems.push(
                "capture.scope must be deployment, or database or collection with a capture.target to match".to_owned(),
            );
            Default::default()
        }
    }
}

/// In Debezium's connection string a database says only where to log in. In tidegate's it says what to watch.
fn mongo_url(config: &mut Config, database: &str, problems: &mut Vec<String>) -> String {
    let older = config.remove("mongodb.hosts").map(|hosts| match hosts.replace(' ', "").split_once('/') {
        Some((set, hosts)) => format!("mongodb://{hosts}/?replicaSet={}", encode(set)),
        None => format!("mongodb://{}", hosts.replace(' ', "")),
    });
    let Some(text) = config.remove("mongodb.connection.string").or(older) else {
        problems.push("mongodb.connection.string must be set, or else --source".to_owned());
        return String::new();
    };
    let parts = Parts::of(&text);
    let password = config.remove("mongodb.password");
    let user = config.remove("mongodb.user");
    let own_login = parts
        .login
        .map(|(user, password)| format!("{user}{}@", password.map(|it| format!(":{it}")).unwrap_or_default()));
    let has_login = user.is_some() || own_login.is_some();
    let logs_in_at = match &user {
        Some(_) => config.remove("mongodb.authsource"),
        None => parts.path.filter(|path| !path.is_empty()).map(decode_lossy),
    };
    let login = user.map(|user| login(&user, password)).or(own_login).unwrap_or_default();
    let scheme = parts.scheme.unwrap_or("mongodb");
    let url = format!("{scheme}://{login}{}/{}?{}", parts.hosts, encode(database), parts.query);
    // Left alone, the driver would log in at the database that is watched.
    let logs_in_at =
        logs_in_at.or((!database.is_empty() && !url.contains("authMechanism=")).then(|| "admin".to_owned()));
    config.remove("mongodb.authsource");
    let url = logs_in_at.filter(|_| has_login).iter().fold(url, |url, place| with_parameter(&url, "authSource", place));
    url.trim_end_matches('?').to_owned()
}

fn within_scope(
    mut url: String,
    (database, collection): (String, Option<String>),
    config: &mut Config,
    problems: &mut Vec<String>,
) -> String {
    let parts = Parts::of(&url);
    let is_plain = parts.scheme.is_some_and(|scheme| scheme.starts_with("mongodb"));
    if is_plain && !database.is_empty() && decode_lossy(parts.path.unwrap_or_default()) != database {
        problems.push(format!("capture.target is in the database {database}, so --source must name that one too"));
    }
    let uses_tls = config.remove("mongodb.ssl.enabled").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    if uses_tls && !url.contains("ssl=") {
        url = with_parameter(&url, "tls", "true");
    }
    config.retain(|name, _| !name.starts_with("mongodb.ssl."));
    collection.iter().fold(url, |url, collection| with_parameter(&url, "collection", collection))
}
