//! Addresses that are wholly or partly kept in a secret. No error from here repeats anything of a secret's content.

use std::fmt;

use serde_json::Value;
use tidegate_core::url::{decode_lossy, encode, split_query, with_login, with_parameters_replaced};

const PASSWORD_FROM: &str = "password_from=";
const WHOLE_URLS: [&str; 4] = ["postgres://", "postgresql://", "mongodb://", "mongodb+srv://"];

#[derive(Clone)]
pub enum Secret {
    /// A name or an ARN.
    SecretsManager(String),
    File(String),
}

impl Secret {
    /// What a secret holds, without what an editor adds around it.
    pub fn trimmed(content: &str) -> &str {
        content.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_once("://").filter(|(_, name)| !name.is_empty())? {
            ("secretsmanager", id) => Some(Self::SecretsManager(id.to_owned())),
            ("file", path) => Some(Self::File(path.to_owned())),
            _ => None,
        }
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SecretsManager(id) => write!(f, "secretsmanager://{id}"),
            Self::File(path) => write!(f, "file://{path}"),
        }
    }
}

/// A key or a token: the text itself, or where it is kept.
#[derive(Clone)]
pub enum TextOrSecret {
    Text(String),
    Secret(Secret),
}

impl TextOrSecret {
    pub fn parse(text: &str) -> Result<Self, String> {
        match Secret::parse(text) {
            Some(secret) => Ok(Self::Secret(secret)),
            None if text.is_empty() => Err("it is empty".to_owned()),
            // Taken for the text itself, it would be easy to guess.
            None if ["secretsmanager:", "file:", "arn:", "s3:"].iter().any(|it| text.starts_with(it)) => {
                Err("it looks like an address. Write secretsmanager://name or file://path".to_owned())
            }
            None => Ok(Self::Text(text.to_owned())),
        }
    }
}

#[derive(Clone)]
pub struct Reference {
    pub secret: Secret,
    /// Present if the secret holds only the login.
    url: Option<String>,
    parameters: Vec<String>,
}

impl Reference {
    /// `None` for an address that needs no secret.
    pub fn find(text: &str) -> Result<Option<Self>, String> {
        let (address, parameters) = split_query(text);
        let (from, parameters): (Vec<_>, Vec<_>) = parameters.partition(|pair| pair.starts_with(PASSWORD_FROM));
        let parameters = parameters.into_iter().map(str::to_owned).collect();
        match (Secret::parse(address), from.last()) {
            (None, None) => Ok(None),
            (Some(secret), None) => Ok(Some(Self { secret, url: None, parameters })),
            (Some(_), Some(_)) => Err("password_from= goes on a URL, not on another secret".into()),
            (None, Some(from)) => {
                let secret = Secret::parse(&decode_lossy(&from[PASSWORD_FROM.len()..]));
                let secret = secret.ok_or("password_from must be secretsmanager://name or file://path")?;
                Ok(Some(Self { secret, url: Some(address.to_owned()), parameters }))
            }
        }
    }

    /// The URL, given what the secret holds.
    pub fn complete(&self, content: &str) -> Result<String, String> {
        let content = Secret::trimmed(content);
        let fields = serde_json::from_str::<Value>(content).ok().filter(Value::is_object);
        let url = match (&self.url, &fields) {
            (Some(url), Some(fields)) => {
                with_login(url, field(fields, "username").as_deref(), &required(fields, "password")?)?
            }
            // The templates have always let a secret that holds the whole URL stand for the one beside it.
            (Some(_), None) if WHOLE_URLS.iter().any(|start| content.starts_with(start)) => {
                return Ok(content.trim().to_owned());
            }
            (Some(url), None) => with_login(url, None, content)?,
            (None, Some(fields)) => self.url_of(fields)?,
            (None, None) if content.contains("://") && !content.trim().contains(['{', '\n']) => {
                content.trim().to_owned()
            }
            (None, None) => return Err("it must hold one URL, or JSON with host, username and password".into()),
        };
        Ok(with_parameters_replaced(&url, &self.parameters))
    }

    /// From the JSON that RDS and DocumentDB keep.
    fn url_of(&self, fields: &Value) -> Result<String, String> {
        let names_host = self.parameters.iter().any(|pair| pair.starts_with("host="));
        let host = field(fields, "host")
            .or(names_host.then(String::new))
            .ok_or_else(|| format!("it has no host. Write postgres://host/database?{PASSWORD_FROM}{}", self.secret))?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let port = field(fields, "port").map(|port| format!(":{port}")).unwrap_or_default();
        let database = field(fields, "dbname").map(|name| encode(&name));
        let url = match field(fields, "engine").as_deref() {
            None | Some("postgres" | "postgresql" | "aurora-postgresql") => {
                format!("postgres://{host}{port}/{}", database.as_deref().unwrap_or("postgres"))
            }
            Some("mongo" | "mongodb") => {
                let tls = field(fields, "ssl").is_some_and(|ssl| ssl == "true");
                format!("mongodb://{host}{port}/{}?tls={tls}", database.unwrap_or_default())
            }
            Some(_) => return Err("its engine is neither postgres nor mongo".into()),
        };
        with_login(&url, Some(&required(fields, "username")?), &required(fields, "password")?)
    }
}

fn field(fields: &Value, name: &str) -> Option<String> {
    match &fields[name] {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
        _ => None,
    }
}

fn required(fields: &Value, name: &str) -> Result<String, String> {
    field(fields, name).ok_or_else(|| format!("its JSON has no `{name}`"))
}
