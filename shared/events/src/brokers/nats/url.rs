//! `nats://[user:password@ | token@]host:port[,…][/stream][?parameters]`, and connecting to it.

use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions};
use tidegate_core::text::did_you_mean;
use tidegate_core::with_causes;

use crate::brokers::url::{BrokerUrl, Creation};
use crate::error::EventError;

const PARAMETERS: [&str; 8] = ["tls", "ca", "cert", "key", "creds", "token", "replicas", "retention"];

#[derive(Clone)]
pub struct NatsUrl {
    pub(super) url: BrokerUrl,
    pub(super) creation: Creation,
}

impl NatsUrl {
    /// The error says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut url = BrokerUrl::parse(text)?;
        if let Some(name) = url.parameters.keys().find(|name| !PARAMETERS.contains(&name.as_str())) {
            return Err(format!("its parameters can be {}.{}", PARAMETERS.join(", "), did_you_mean(name, PARAMETERS)));
        }
        if url.parameters.get("tls").is_some_and(|value| value != "true" && value != "false") {
            return Err("tls must be true or false".into());
        }
        url.name.as_deref().map(Self::stream_name).transpose()?;
        Ok(Self { creation: url.take_creation()?, url })
    }

    pub fn stream_name(text: &str) -> Result<String, String> {
        let is_illegal = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
        match text.is_empty() || text.len() > 255 || text.contains(is_illegal) {
            true => Err("a stream's name cannot hold white space or any of . * > / \\".into()),
            false => Ok(text.to_owned()),
        }
    }

    /// Whether the server can be reached and logged in to.
    pub async fn answers(&self) -> bool {
        self.connect(String::new()).await.is_ok()
    }

    pub(super) async fn connect(&self, broker: String) -> Result<Client, EventError> {
        let parameter = |name: &str| self.url.parameters.get(name).cloned();
        let mut options =
            ConnectOptions::new().name("tidegate").ping_interval(Duration::from_secs(10)).client_capacity(8192);
        options = match (self.url.login.clone(), parameter("token")) {
            (Some((user, Some(password))), _) => options.user_and_password(user, password),
            (Some((token, None)), _) | (None, Some(token)) => options.token(token),
            (None, None) => options,
        };
        if let Some(path) = parameter("creds") {
            let unreadable = |cause| EventError::BadSetting(format!("cannot use the credentials file {path}: {cause}"));
            options = options.credentials_file(&path).await.map_err(unreadable)?;
        }
        if let Some(path) = parameter("ca") {
            options = options.add_root_certificates(path.into());
        }
        if let Some(certificate) = parameter("cert") {
            options = options
                .add_client_certificate(certificate.clone().into(), parameter("key").unwrap_or(certificate).into());
        }
        let needs_tls =
            parameter("tls").map_or(parameter("ca").or(parameter("cert")).is_some(), |value| value == "true");
        let servers: Vec<_> = self.url.servers.split(',').collect();
        options.require_tls(needs_tls).connect(&servers[..]).await.map_err(|error| {
            let doing = "connecting".to_owned();
            let cause = with_causes(&error);
            let advice = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    return EventError::LoginRefused { broker, doing, cause, advice: "Check the login in --target" };
                }
                ConnectErrorKind::ServerParse => "Check the host in --target",
                _ if error.kind() == ConnectErrorKind::Tls || cause.contains("certificate") => {
                    "Check tls, ca, cert and key in --target"
                }
                _ => return EventError::Unavailable { broker, doing, cause },
            };
            EventError::Refused { broker, doing, cause, advice }
        })
    }
}
