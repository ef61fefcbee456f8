//! The properties that say where a registry with Confluent's API is, and how to log in to it.

use std::fmt;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub struct ConfluentSettings {
    /// With no login in them.
    pub(super) urls: Vec<Url>,
    pub(super) login: Option<Login>,
    pub(super) registers: bool,
    pub(super) normalizes: bool,
}

#[derive(Clone)]
pub enum Login {
    Basic { user: String, password: String },
    Bearer(String),
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl ConfluentSettings {
    pub fn read(reader: &mut Reader, prefix: &str) -> Self {
        let name = format!("{prefix}.schema.registry.url");
        let urls = reader.required(&name).and_then(|text| reader.check(&name, parse_urls(&text)));
        let mut urls = urls.unwrap_or_default();
        let login = read_login(reader, prefix).or_else(|| urls.iter().find_map(login_in));
        for url in &mut urls {
            _ = url.set_username("");
            _ = url.set_password(None);
        }
        if !reader.all_under(&format!("{prefix}.schema.registry.ssl.")).is_empty() {
            reader.refuse(format!(
                "{prefix}.schema.registry.ssl.*: Java's key stores and client certificates are not supported. To trust \
                 your own authority, put its certificate in a PEM file, and name that in SSL_CERT_FILE"
            ));
        }
        Self {
            urls,
            login,
            registers: reader.switch(&format!("{prefix}.auto.register.schemas"), true),
            normalizes: reader.switch(&format!("{prefix}.normalize.schemas"), false),
        }
    }
}

/// The error repeats none of the text, which may hold a password.
fn parse_urls(list: &str) -> Result<Vec<Url>, String> {
    // An `@` further on is that of a password whose `/`, `?` or `#` was not encoded.
    let is_plain = |url: &Url| !url.path().contains('@') && url.query().is_none() && url.fragment().is_none();
    let parse = |text: &str| {
        Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url))
    };
    let urls: Option<_> = list.trim_end_matches([',', ' ']).split(',').map(parse).collect();
    urls.ok_or_else(|| "write it as http://host:port or https://host:port, with commas between several".to_owned())
}

fn login_in(url: &Url) -> Option<Login> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let password = decoded(url.password().unwrap_or_default());
    (!url.username().is_empty()).then(|| Login::Basic { user: decoded(url.username()), password })
}

fn read_login(reader: &mut Reader, prefix: &str) -> Option<Login> {
    let mut login = None;
    for prefix in [format!("{prefix}.schema.registry"), prefix.to_owned()] {
        let name = |name: &str| format!("{prefix}.{name}");
        reader.choice(&name("basic.auth.credentials.source"), &[("URL", ()), ("USER_INFO", ())]);
        reader.choice(&name("bearer.auth.credentials.source"), &[("STATIC_TOKEN", ())]);
        let basic = reader.parse(&name("basic.auth.user.info"), |text| match text.trim().split_once(':') {
            Some((user, password)) => Ok(Some(Login::Basic { user: user.to_owned(), password: password.to_owned() })),
            None if text.trim().is_empty() => Ok(None),
            None => Err("write it as user:password".to_owned()),
        });
        let bearer = reader.parse(&name("bearer.auth.token"), |text| match text.trim() {
            "" => Ok(None),
            token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(Login::Bearer(token.to_owned()))),
            _ => Err("it has characters that no token has".to_owned()),
        });
        login = basic.flatten().or(bearer.flatten()).or(login);
    }
    login
}
