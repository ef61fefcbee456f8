//! What Kafka's and NATS's URLs have in common: `scheme://[login@]host,host[/name][?parameters]`.
//!
//! No error from here repeats any part that could be a password.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_core::url::{Parts, decode};

const ENCODING_HINT: &str = "in a user name, password or token, write @ / ? & as %40 %2F %3F %26";

#[derive(Clone)]
pub struct BrokerUrl {
    /// A user and password, or a token alone.
    pub login: Option<(String, Option<String>)>,
    pub servers: String,
    pub name: Option<String>,
    pub parameters: BTreeMap<String, String>,
}

/// For the topics or the stream that tidegate creates.
#[derive(Clone, Copy)]
pub struct Creation {
    pub replicas: Option<i32>,
    /// Zero means for ever.
    pub retention: Option<Duration>,
}

impl BrokerUrl {
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = Parts::of(url);
        let name = url.path.unwrap_or_default();
        let is_server = |server: &str| match server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => !host.is_empty() && port.parse::<u16>().is_ok(),
            None => !server.is_empty(),
        };
        if name.contains('@') || !url.hosts.split(',').all(is_server) {
            return Err(format!("it needs host:port, comma-separated if there are several; {ENCODING_HINT}"));
        }
        let parameter = |(key, value): (&str, Option<&str>)| match value.filter(|_| !key.contains('@')) {
            Some(value) => Ok((key.to_owned(), decode(value)?)),
            None => Err(format!("a parameter has no value; {ENCODING_HINT}")),
        };
        let login = match url.login {
            Some((user, password)) => Some((decode(user)?, password.map(decode).transpose()?)),
            None => None,
        };
        Ok(Self {
            login,
            servers: url.hosts.to_owned(),
            name: Some(decode(name.trim_end_matches('/'))?).filter(|name| !name.is_empty()),
            parameters: url.parameters().map(parameter).collect::<Result<_, String>>()?,
        })
    }

    pub fn take_count(&mut self, name: &str) -> Result<Option<i32>, String> {
        let count = |text: String| {
            text.parse().ok().filter(|&count| count > 0).ok_or(format!("{name} must be a whole number above 0"))
        };
        self.parameters.remove(name).map(count).transpose()
    }

    pub fn take_creation(&mut self) -> Result<Creation, String> {
        let retention = |text: String| match text.as_str() {
            "forever" => Ok(Duration::ZERO),
            _ => {
                let duration =
                    humantime::parse_duration(&text).ok().filter(|duration| (1..1 << 32).contains(&duration.as_secs()));
                duration.ok_or("retention must be a duration such as 7d, or forever")
            }
        };
        Ok(Creation {
            replicas: self.take_count("replicas")?,
            retention: self.parameters.remove("retention").map(retention).transpose()?,
        })
    }
}
