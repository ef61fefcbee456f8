//! A MongoDB connection string, plus `collection`. No error from here repeats any part that could be a password.

use std::fmt;
use std::sync::Arc;

use mongodb::options::{ConnectionString, HostInfo, Tls};
use tidegate_core::url::{Parts, decode_lossy, split_query};

use crate::commands::CommandWatcher;

#[derive(Clone)]
pub struct MongoUrl {
    pub(crate) connection: ConnectionString,
    /// With no database, the whole deployment is watched.
    pub(crate) database: Option<String>,
    pub(crate) collection: Option<String>,
    pub(crate) watcher: Option<CommandWatcher>,
    /// The content of a `tlsCAFile` that is not a local file.
    pub(crate) authorities: Option<Arc<[u8]>>,
}

impl MongoUrl {
    /// The error says what is wrong with it.
    pub fn parse(url: &str) -> Result<Self, String> {
        let Parts { path, query, .. } = Parts::of(url);
        let (address, pairs) = split_query(url);
        if path.is_some_and(|path| path.contains('@')) || query.contains('@') {
            return Err("in a user name or password, write @ / ? : as %40 %2F %3F %3A".into());
        }
        // The driver panics when it cuts such an escape out.
        if address.split('%').skip(1).any(|escape| !escape.is_char_boundary(escape.len().min(2))) {
            return Err("a % in it starts no escape; write a plain % as %25".into());
        }
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with("collection="));
        let collection = ours.last().map(|pair| decode_lossy(&pair["collection=".len()..]));
        let separator = if theirs.is_empty() {
            ""
        } else if path.is_some() {
            "?"
        } else {
            "/?"
        };
        let connection = ConnectionString::parse(format!("{address}{separator}{}", theirs.join("&")))
            .map_err(|error| error.kind.to_string())?;
        // It names `admin` to log in there; nobody means to watch it.
        let database = connection.default_database.clone().filter(|database| database != "admin");
        if collection.is_some() && database.is_none() {
            return Err("collection= needs a database: mongodb://host/database?collection=name".into());
        }
        Ok(Self { connection, database, collection, watcher: None, authorities: None })
    }

    /// The database and the collection that it watches, as far as it names them.
    pub fn names(&self) -> (Option<&str>, Option<&str>) {
        (self.database.as_deref(), self.collection.as_deref())
    }

    /// The database in the URL still says where to log in.
    pub fn of_collection(self, database: &str, collection: &str) -> Self {
        Self { database: Some(database.to_owned()), collection: Some(collection.to_owned()), ..self }
    }

    /// Its `tlsCAFile`, if that is on S3. The caller must fetch it, and set it with [`set_authorities`](Self::set_authorities).
    pub fn authorities_on_s3(&self) -> Option<&str> {
        let Some(Tls::Enabled(tls)) = &self.connection.tls else { return None };
        tls.ca_file_path.as_ref()?.to_str().filter(|path| path.starts_with("s3://"))
    }

    pub fn set_authorities(&mut self, pem: Arc<[u8]>) {
        self.authorities = Some(pem);
    }

    pub fn watched_by(self, watcher: CommandWatcher) -> Self {
        Self { watcher: Some(watcher), ..self }
    }
}

/// The address, without credentials or the driver's options.
impl fmt::Display for MongoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.connection.host_info {
            HostInfo::HostIdentifiers(hosts) => {
                write!(f, "mongodb://{}", hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))?;
            }
            HostInfo::DnsRecord(name) => write!(f, "mongodb+srv://{name}")?,
            _ => f.write_str("mongodb://")?,
        }
        write!(f, "/{}", self.database.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_collection_is_ours_and_the_rest_is_the_drivers() {
        let url = MongoUrl::parse("mongodb+srv://me:pw@c0.example.net/app?collection=a%20b&readPreference=secondary")
            .unwrap();
        assert_eq!(
            (url.to_string().as_str(), url.collection.as_deref()),
            ("mongodb+srv://c0.example.net/app", Some("a b"))
        );
        assert!(url.connection.read_preference.is_some());
    }

    #[test]
    fn no_error_shows_a_piece_of_a_password() {
        for password in ["sec/ret", "sec?ret=x", "sec:ret", "sec@ret", "sec%ffret", "sec%2éret"] {
            let error = MongoUrl::parse(&format!("mongodb://me:{password}@db/app")).err().unwrap();
            assert!(!error.contains("sec"), "{error}");
        }
    }
}
