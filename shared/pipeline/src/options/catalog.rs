//! A catalog's address and login. An error from here repeats no value.

use std::collections::BTreeMap;

use tidegate_core::RestKind;
use tidegate_core::url::{Parts, decode};

use super::address::{AwsPlace, glue_database};
use super::given::Options;
use super::secret::TextOrSecret;
use crate::error::ConfigError;

const FORMS: &str = "write it as glue://database, as https://host/path?warehouse=name&namespace=name, or as \
                     s3tables://arn:aws:s3tables:region:account:bucket/name?namespace=name";
const OF_REST: [&str; 6] = ["warehouse", "namespace", "oauth2-server-uri", "scope", "sigv4", "region"];
const OF_S3_TABLES: [&str; 2] = ["namespace", "endpoint"];

#[derive(Clone)]
pub enum CatalogAddress {
    Glue { database: String, place: AwsPlace },
    Rest(Box<RestAddress>),
}

#[derive(Clone)]
pub struct RestAddress {
    pub uri: String,
    pub warehouse: Option<String>,
    /// Empty if none is given.
    pub namespace: Vec<String>,
    pub login: RestLogin,
    /// Of the signature, and of S3 Tables' storage.
    pub region: Option<String>,
}

impl RestAddress {
    pub fn kind(&self) -> RestKind {
        match &self.login {
            RestLogin::SigV4 { service } if service == "s3tables" => RestKind::S3Tables,
            RestLogin::SigV4 { service } if service == "glue" => match self.warehouse.as_ref() {
                Some(warehouse) if warehouse.contains("s3tablescatalog/") => RestKind::S3Tables,
                _ => RestKind::Glue,
            },
            _ => RestKind::Plain,
        }
    }
}

#[derive(Clone)]
pub enum RestLogin {
    None,
    Token(TextOrSecret),
    OAuth2 { credential: TextOrSecret, server: String, scope: String },
    SigV4 { service: String },
}

impl CatalogAddress {
    pub fn of(options: &Options) -> Result<Option<Self>, ConfigError> {
        let token = options.parse("catalog-token", TextOrSecret::parse)?;
        let credential = options.parse("catalog-credential", TextOrSecret::parse)?;
        let has_login = token.is_some() || credential.is_some();
        let address =
            options.parse("catalog", |text| match Parts::of(text).scheme.map(str::to_lowercase).as_deref() {
                Some("glue") => glue_database(text).map(|(database, place)| Self::Glue { database, place }),
                Some("http" | "https") => rest(text, token.clone(), credential.clone()).map(Box::new).map(Self::Rest),
                Some("s3tables") if !has_login => s3_tables(text).map(Box::new).map(Self::Rest),
                Some("s3tables") => {
                    Err("S3 Tables takes the AWS role. Leave out the token and the credential".to_owned())
                }
                _ => Err(FORMS.to_owned()),
            })?;
        Ok(address)
    }
}

fn parameters<'a>(parts: &Parts<'a>, known: &[&str]) -> Result<BTreeMap<&'a str, String>, String> {
    let parameter = |(name, value): (&'a str, Option<&str>)| match value {
        _ if !known.contains(&name) => Err(format!(
            "its parameters can be {}. A login goes in --catalog-token or --catalog-credential",
            known.join(", ")
        )),
        None | Some("") => Err(format!("its parameter {name} has no value")),
        Some(value) => Ok((name, decode(value)?)),
    };
    parts.parameters().map(parameter).collect()
}

fn namespace(given: Option<String>) -> Result<Vec<String>, String> {
    let levels: Vec<_> = given.iter().flat_map(|name| name.split('.')).map(str::to_owned).collect();
    if levels.iter().any(String::is_empty) { Err("a level of its namespace is empty".to_owned()) } else { Ok(levels) }
}

fn rest(text: &str, token: Option<TextOrSecret>, credential: Option<TextOrSecret>) -> Result<RestAddress, String> {
    let parts = Parts::of(text);
    if parts.login.is_some() {
        return Err("a login goes in --catalog-token or --catalog-credential, not in the URL".to_owned());
    }
    if parts.hosts.is_empty() || text.contains(['#', ' ']) {
        return Err(FORMS.to_owned());
    }
    let mut given = parameters(&parts, &OF_REST)?;
    // People copy it with or without the protocol's own `/v1`.
    let path = format!("/{}", parts.path.unwrap_or_default());
    let path = path.trim_end_matches('/').trim_end_matches("/v1");
    let uri = format!("{}://{}{path}", parts.scheme.unwrap_or_default().to_lowercase(), parts.hosts);
    let login = match (token, credential, given.remove("sigv4")) {
        (None, None, None) => RestLogin::None,
        (Some(token), None, None) => RestLogin::Token(token),
        (None, Some(credential), None) => RestLogin::OAuth2 {
            credential,
            server: given.remove("oauth2-server-uri").unwrap_or_else(|| format!("{uri}/v1/oauth/tokens")),
            scope: given.remove("scope").unwrap_or_else(|| "catalog".to_owned()),
        },
        (None, None, Some(service)) if service == "true" => {
            return Err("sigv4= names the service, such as glue".to_owned());
        }
        (None, None, Some(service)) => RestLogin::SigV4 { service },
        _ => return Err("give only one of --catalog-token, --catalog-credential and sigv4=".to_owned()),
    };
    Ok(RestAddress {
        uri,
        warehouse: given.remove("warehouse"),
        namespace: namespace(given.remove("namespace"))?,
        login,
        region: given.remove("region").map(|region| AwsPlace::region(&region)).transpose()?,
    })
}

fn s3_tables(text: &str) -> Result<RestAddress, String> {
    let parts = Parts::of(text);
    let arn = format!("{}/{}", parts.hosts, parts.path.unwrap_or_default().trim_end_matches('/'));
    let ["arn", partition, "s3tables", region, _, bucket] = arn.split(':').collect::<Vec<_>>()[..] else {
        return Err(FORMS.to_owned());
    };
    if bucket.strip_prefix("bucket/").is_none_or(|name| name.is_empty() || name.contains('/')) {
        return Err(FORMS.to_owned());
    }
    let (mut given, region) = (parameters(&parts, &OF_S3_TABLES)?, AwsPlace::region(region)?);
    let usual = format!("https://s3tables.{region}.amazonaws.com{}", if partition == "aws-cn" { ".cn" } else { "" });
    let endpoint = given.remove("endpoint").map_or(Ok(usual), |endpoint| AwsPlace::endpoint(&endpoint))?;
    Ok(RestAddress {
        uri: format!("{}/iceberg", endpoint.trim_end_matches('/')),
        namespace: namespace(given.remove("namespace"))?,
        login: RestLogin::SigV4 { service: "s3tables".to_owned() },
        region: Some(region),
        warehouse: Some(arn),
    })
}
