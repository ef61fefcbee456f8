//! A libpq connection URL, plus `slot`, `publication`, `catch_up` and `auth`. No error from here repeats any part that
//! could be a password.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::text::did_you_mean;
use tidegate_core::url::{Parts, decode};

use super::Cloud;

/// Each parameter that has an effect, with the variable that libpq falls back on.
const PARAMETERS: [(&str, &str); 18] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("slot", ""),
    ("publication", ""),
    ("catch_up", ""),
    ("auth", ""),
];

const DEFAULT_CATCH_UP: u64 = 8 << 20;

/// libpq's parameters for things that tidegate decides itself.
const OVERRIDDEN: [&str; 15] = [
    "application_name",
    "client_encoding",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "replication",
    "sslcompression",
    "sslnegotiation",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub name: String,
    /// Where to connect instead of resolving `name`.
    pub address: Option<String>,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) hosts: Vec<Host>,
    pub(crate) database: String,
    pub(crate) user: String,
    pub(super) password: Option<String>,
    pub(super) passfile: Option<String>,
    pub(super) options: String,
    pub(super) connect_timeout: Duration,
    pub(super) channel_binding: ChannelBinding,
    pub(super) ssl_mode: SslMode,
    pub(super) root_certificates: Option<String>,
    pub(super) client_certificate: Option<String>,
    pub(super) client_key: Option<String>,
    pub(crate) slot: Option<String>,
    pub(crate) publication: Option<String>,
    /// The least backlog, in bytes of log, that is read in slices.
    pub(crate) catch_up: Option<u64>,
    pub(crate) uses_iam: bool,
    pub(super) cloud: Option<Arc<dyn Cloud>>,
    /// Where Debezium keeps its position in this database.
    pub offsets: Option<Arc<dyn crate::debezium::Offsets>>,
}

impl PostgresUrl {
    /// The error says what is wrong with it.
    pub fn parse(url: &str) -> Result<Self, String> {
        Self::parse_with(url, |name| std::env::var(name).ok())
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    /// Needed for `auth=rds-iam` and `sslrootcert=s3://…`.
    pub fn with_cloud(self, cloud: Arc<dyn Cloud>) -> Self {
        Self { cloud: Some(cloud), ..self }
    }

    fn parse_with(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let given = split(url)?;
        let get = |key: &str| {
            let fallback = PARAMETERS.iter().find(|(name, variable)| *name == key && !variable.is_empty());
            let given = given.get(key).filter(|value| !value.trim_matches(',').is_empty());
            given.cloned().or_else(|| variable(fallback?.1)).filter(|value| !value.is_empty())
        };
        let user = get("user").or_else(|| variable("USER")).ok_or("it names no user")?;
        let root_certificates = get("sslrootcert");
        let uses_iam = match get("auth").as_deref() {
            Some("password") | None => false,
            Some("rds-iam") => true,
            Some(_) => return Err("auth must be password or rds-iam".to_owned()),
        };
        let ssl_mode = match get("sslmode").as_deref() {
            None if root_certificates.as_deref() == Some("system") => SslMode::VerifyFull,
            None if uses_iam => SslMode::Require,
            Some("disable") => SslMode::Disable,
            Some("allow") => SslMode::Allow,
            Some("prefer") | None => SslMode::Prefer,
            Some("require") => SslMode::Require,
            Some("verify-ca") => SslMode::VerifyCa,
            Some("verify-full") => SslMode::VerifyFull,
            Some(_) => {
                return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".to_owned());
            }
        };
        if uses_iam && ssl_mode < SslMode::Require {
            return Err("auth=rds-iam sends its token as it is, so it needs TLS; use sslmode=verify-full".to_owned());
        }
        if uses_iam && given.get("password").is_some_and(|password| !password.is_empty()) {
            return Err("auth=rds-iam takes the place of a password; leave one of them out".to_owned());
        }
        let channel_binding = match get("channel_binding").as_deref() {
            Some("disable") => ChannelBinding::Disable,
            Some("prefer") | None => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some(_) => return Err("channel_binding must be disable, prefer or require".to_owned()),
        };
        let seconds = get("connect_timeout").map_or(Ok(0), |text| text.parse::<u32>());
        let seconds = seconds.map_err(|_| "connect_timeout must be a number of seconds")?;
        let (slot, publication) = (get("slot"), get("publication"));
        let is_slot_name =
            |name: &str| name.len() <= 63 && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if slot.as_deref().is_some_and(|name| !is_slot_name(name)) {
            return Err("a slot's name has at most 63 lower-case letters, digits and underscores".to_owned());
        }
        if publication.as_ref().is_some_and(|name| name.len() > 63) {
            return Err("a publication's name has at most 63 bytes".to_owned());
        }
        let catch_up = match get("catch_up").as_deref() {
            Some("on") | None => Some(DEFAULT_CATCH_UP),
            Some("off") => None,
            Some(size) => {
                let size = parse_size::parse_size(size).ok().filter(|&size| size >= 1000);
                Some(size.ok_or("catch_up must be on, off, or a size of at least 1kB, such as 64MB")?)
            }
        };
        Ok(Self {
            hosts: hosts(get("host"), get("hostaddr"), get("port"))?,
            database: get("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: get("password"),
            passfile: get("passfile").or_else(|| Some(format!("{}/.pgpass", variable("HOME")?))),
            options: get("options").unwrap_or_default(),
            connect_timeout: Duration::from_secs(if seconds == 0 { 10 } else { seconds.into() }),
            channel_binding,
            ssl_mode,
            root_certificates: root_certificates.or_else(|| {
                let default = format!("{}/.postgresql/root.crt", variable("HOME")?);
                std::path::Path::new(&default).exists().then_some(default)
            }),
            client_certificate: get("sslcert"),
            client_key: get("sslkey"),
            slot,
            publication,
            catch_up,
            uses_iam,
            cloud: None,
            offsets: None,
        })
    }
}

/// The address, without credentials or parameters.
impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        write!(f, "postgres://{}/{}", hosts.join(","), self.database)
    }
}

const ENCODING_HINT: &str = "in a user name or password, write @ / ? & as %40 %2F %3F %26";

/// Turns every part of the URL into the parameter that means the same.
fn split(url: &str) -> Result<BTreeMap<String, String>, String> {
    let url = Parts::of(url);
    url.scheme.ok_or("it must start with postgres://")?;
    let database = url.path.unwrap_or_default();
    // Such an @ most likely ends a password that was cut short, and whose pieces would pass for host and database.
    if database.contains('@') || url.parameters().any(|(key, _)| key.contains('@')) {
        return Err(ENCODING_HINT.to_owned());
    }
    let (user, password) = url.login.unwrap_or_default();
    let password = password.unwrap_or_default();
    let (names, ports): (Vec<_>, Vec<_>) = url
        .hosts
        .split(',')
        .map(|server| match server.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((name, port)) => (name.trim_matches(['[', ']']), port),
            None => (server.trim_matches(['[', ']']), ""),
        })
        .unzip();

    let mut given = BTreeMap::new();
    let (names, ports) = (names.join(","), ports.join(","));
    for (key, value) in
        [("user", user), ("password", password), ("host", &names), ("port", &ports), ("dbname", database)]
    {
        given.insert(key.to_owned(), decode(value)?);
    }
    for (key, value) in url.parameters() {
        let value = value.ok_or_else(|| format!("a parameter has no value; {ENCODING_HINT}"))?;
        let known = PARAMETERS.iter().map(|(name, _)| *name);
        if !known.clone().chain(OVERRIDDEN).any(|name| name == key) {
            let may_be_secret = value.contains('@') || url.query.contains("password=");
            let name =
                if may_be_secret { "one of its parameters".to_owned() } else { format!("its parameter `{key}`") };
            return Err(format!("{name} is not supported.{}", did_you_mean(key, known)));
        }
        given.insert(key.to_owned(), decode(value)?);
    }
    Ok(given)
}

fn hosts(names: Option<String>, addresses: Option<String>, ports: Option<String>) -> Result<Vec<Host>, String> {
    let names = names.or(addresses.clone()).unwrap_or_else(|| "localhost".to_owned());
    let ports: Vec<_> = ports.as_deref().unwrap_or("").split(',').collect();
    let host = |(index, name): (usize, &str)| {
        let port = match ports.get(if ports.len() == 1 { 0 } else { index }) {
            None | Some(&"") => 5432,
            Some(port) => port.parse().map_err(|_| format!("the port is not a number up to 65535; {ENCODING_HINT}"))?,
        };
        let address = addresses.as_deref().and_then(|list| list.split(',').nth(index)).map(str::to_owned);
        Ok(Host { name: name.to_owned(), address, port })
    };
    names.split(',').enumerate().map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<PostgresUrl, String> {
        PostgresUrl::parse_with(url, |name| (name == "PGPASSWORD").then(|| "from-env".to_owned()))
    }

    #[test]
    fn hosts_ports_and_parameters_are_read_as_libpq_reads_them() {
        let url = parse("postgresql://a%40b:p%2Fw@db1:6432,[::1]/my%20db?sslmode=verify-ca&slot=s").unwrap();
        assert_eq!(url.to_string(), "postgres://db1:6432,[::1]:5432/my db");
        assert_eq!((url.user.as_str(), url.password.as_deref()), ("a@b", Some("p/w")));
        assert_eq!((url.ssl_mode, url.slot.as_deref()), (SslMode::VerifyCa, Some("s")));

        let url = parse("postgres:///app?host=/run/postgresql&user=me").unwrap();
        assert_eq!((url.hosts[0].name.as_str(), url.password.as_deref()), ("/run/postgresql", Some("from-env")));
    }

    #[test]
    fn no_error_shows_a_piece_of_a_password() {
        for password in ["sec/ret", "sec?ret", "123/secret", "sec?ret=x", "123?secret=x", "sec%ffret", "1?a=b&secret"] {
            let Err(error) = parse(&format!("postgres://me:{password}@db/app")) else { panic!("{password} passed") };
            assert!(!error.contains("sec"), "{error}");
        }
    }

    #[test]
    fn a_misspelt_parameter_gets_the_nearest_name() {
        let Err(error) = parse("postgres://me@db/app?sslmod=require") else { panic!() };
        assert!(error.contains("`sslmod` is not supported. Did you mean `sslmode`?"), "{error}");
    }
}
