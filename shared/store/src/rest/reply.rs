//! A REST catalog's reply, and what its status means.

use serde_json::Value;
use tidegate_core::{Error, Result, with_causes};

use super::error::RestError;

const LONGEST_MESSAGE: usize = 300;

pub struct Reply {
    doing: String,
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
    secret: Option<String>,
}

impl Reply {
    /// `secret` was in the request, and is kept out of every message.
    pub async fn of(doing: String, sent: reqwest::Result<reqwest::Response>, secret: Option<&str>) -> Result<Self> {
        let read = async {
            let response = sent?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.bytes().await?))
        };
        match read.await {
            Ok((status, bytes)) => {
                let body = serde_json::from_slice(&bytes).unwrap_or_default();
                Ok(Self { doing, status, body, secret: secret.map(str::to_owned) })
            }
            Err(cause) => Err(RestError::Unavailable { doing, cause: with_causes(&cause.without_url()) }.into()),
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }

    pub fn is_expired_login(&self) -> bool {
        matches!(self.status, 401 | 419)
    }

    pub fn success(&self) -> Result<&Value> {
        let (doing, cause) = (self.doing.clone(), self.cause());
        Err(match self.status {
            200..300 => return Ok(&self.body),
            401 | 403 | 419 => return Err(self.refused_login()),
            404 => RestError::NotFound { doing, cause },
            _ if self.is_transient() => RestError::Unavailable { doing, cause },
            _ => RestError::Refused { doing, cause },
        }
        .into())
    }

    pub fn refused_login(&self) -> Error {
        RestError::RefusedLogin { doing: self.doing.clone(), cause: self.cause() }.into()
    }

    pub fn malformed(&self) -> Error {
        RestError::Refused { doing: self.doing.clone(), cause: "the reply is not an Iceberg catalog's".to_owned() }
            .into()
    }

    /// Only the first line, because AWS repeats a request's headers in the others.
    fn cause(&self) -> String {
        let messages = [&self.body["error"]["message"], &self.body["message"], &self.body["error"]];
        let message = messages.into_iter().find_map(|message| message.as_str()?.lines().next()).unwrap_or_default();
        let secret = self.secret.as_ref().filter(|secret| !secret.is_empty());
        let message = secret.map_or_else(|| message.to_owned(), |secret| message.replace(secret, "***"));
        format!("HTTP {} {message:.LONGEST_MESSAGE$}", self.status).trim_end_matches([' ', '.']).to_owned()
    }
}
