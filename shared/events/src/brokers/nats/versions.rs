//! The versions of a cluster's servers. Without the system account, only each one's own greeting tells.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_nats::{ServerAddr, ServerInfo};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const LONGEST_GREETING: Duration = Duration::from_secs(1);
const GREETING_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }
}

/// Leaves out those of `names` that answer neither at `servers` nor at an address that `connected` advertises.
pub async fn versions_of(names: &[String], servers: &str, connected: &ServerInfo) -> BTreeMap<String, Version> {
    let mut versions = BTreeMap::new();
    if names.is_empty() {
        return versions;
    }
    let addresses: BTreeSet<_> = servers.split(',').map(str::to_owned).chain(connected.connect_urls.clone()).collect();
    let mut greetings: JoinSet<_> =
        addresses.into_iter().map(|address| tokio::time::timeout(LONGEST_GREETING, greeting(address))).collect();
    let mut greeted = Some(connected.clone());
    loop {
        if let Some(server) = greeted.filter(|server| names.contains(&server.server_name)) {
            versions.extend(Version::parse(&server.version).map(|version| (server.server_name, version)));
        }
        if versions.len() == names.len() {
            return versions;
        }
        let Some(next) = greetings.join_next().await else { return versions };
        greeted = next.ok().and_then(Result::ok).flatten();
    }
}

/// It comes before TLS and the login, and nothing is sent.
async fn greeting(address: String) -> Option<ServerInfo> {
    let address: ServerAddr = address.parse().ok()?;
    let socket = TcpStream::connect((address.host(), address.port())).await.ok()?;
    let mut line = String::new();
    BufReader::new(socket.take(GREETING_BYTES)).read_line(&mut line).await.ok()?;
    serde_json::from_str(line.strip_prefix("INFO")?).ok()
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn versions_compare_by_number() {
        assert!(Version::parse("2.9.10") < Version::parse("2.12.0-RC.1"));
        assert_eq!(["2.12", "", "a.b.c"].map(Version::parse), [None; 3]);
    }
}
