//! Where things are. An error from here shows no more of a URL than its scheme.

use std::path::PathBuf;

use tidegate_core::url::{split_query, split_scheme};

/// Where a service is, if not where the SDK's usual chain says.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AwsPlace {
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl AwsPlace {
    /// Takes `?region=…&endpoint=…` off the end of a URL.
    fn split_from(url: &str) -> Result<(&str, Self), String> {
        let ((rest, pairs), mut place) = (split_query(url), Self::default());
        for pair in pairs {
            match pair.split_once('=') {
                Some(("region", region)) => place.region = Some(Self::region(region)?),
                Some(("endpoint", endpoint)) => place.endpoint = Some(Self::endpoint(endpoint)?),
                _ => return Err("its parameters can be region and endpoint".into()),
            }
        }
        Ok((rest, place))
    }

    pub fn region(text: &str) -> Result<String, String> {
        is_aws_name(text).then(|| text.to_owned()).ok_or_else(|| "a region is a name such as us-east-1".into())
    }

    pub fn endpoint(text: &str) -> Result<String, String> {
        match split_scheme(text) {
            Some(("http" | "https", host)) if !host.is_empty() && !host.contains(['@', '?', '&']) => {
                Ok(text.to_owned())
            }
            _ => Err("an endpoint is written as https://host:port".into()),
        }
    }

    pub fn query(&self) -> String {
        let pairs = [("region", &self.region), ("endpoint", &self.endpoint)];
        let given: Vec<_> =
            pairs.iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?))).collect();
        if given.is_empty() { String::new() } else { format!("?{}", given.join("&")) }
    }
}

#[derive(Clone, Debug)]
pub enum BlobAddress {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String, place: AwsPlace },
    Gcs { bucket: String, prefix: String },
}

impl BlobAddress {
    /// `expected` lists the right forms, for the error.
    pub fn parse(text: &str, expected: &str) -> Result<Self, String> {
        let Some((scheme @ ("s3" | "gs"), rest)) = split_scheme(text) else {
            return local_path(text, expected).map(Self::Folder);
        };
        let (rest, place) = if scheme == "s3" { AwsPlace::split_from(rest)? } else { (rest, AwsPlace::default()) };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_aws_name(bucket) || prefix.split('/').any(|part| part == "." || part == "..") {
            let cloud = if scheme == "s3" { "AWS" } else { "GOOGLE" };
            return Err(format!(
                "write it as {scheme}://bucket/prefix, and give credentials in the {cloud}_* variables"
            ));
        }
        let (bucket, prefix) = (bucket.to_owned(), prefix.to_owned());
        Ok(if scheme == "s3" { Self::S3 { bucket, prefix, place } } else { Self::Gcs { bucket, prefix } })
    }
}

pub fn left_out(feature: &str) -> String {
    format!("this tidegate was built without its `{feature}` feature. Use a full build")
}

#[derive(Clone, Debug)]
pub enum CheckpointAddress {
    Sqlite(PathBuf),
    DynamoDb(String),
}

impl Default for CheckpointAddress {
    fn default() -> Self {
        Self::Sqlite(".tidegate/state.db".into())
    }
}

impl CheckpointAddress {
    pub fn parse(text: &str) -> Result<Self, String> {
        match split_scheme(text).map(|(scheme, rest)| (scheme, rest.trim_end_matches('/'))) {
            Some(("dynamodb", table)) if table.len() >= 3 && is_aws_name(table) => Ok(Self::DynamoDb(table.to_owned())),
            Some(("dynamodb", _)) => {
                Err("a DynamoDB table's name has 3 to 255 letters, digits, `_`, `-` and `.`".into())
            }
            _ => local_path(text, "dynamodb://table or the path of a SQLite file").map(Self::Sqlite),
        }
    }
}

pub fn glue_database(text: &str) -> Result<(String, AwsPlace), String> {
    let (text, place) = AwsPlace::split_from(text)?;
    match split_scheme(text).map(|(scheme, rest)| (scheme, rest.trim_end_matches('/'))) {
        Some(("glue", database)) if is_aws_name(database) => Ok((database.to_owned(), place)),
        _ => Err("write it as glue://database".into()),
    }
}

fn is_aws_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

fn local_path(text: &str, expected: &str) -> Result<PathBuf, String> {
    let path = match split_scheme(text) {
        Some(("file", path)) => path,
        Some((other, _)) => return Err(format!("{other}:// is not supported here; give {expected}")),
        None => text,
    };
    // Such as s3:/bucket, which would otherwise become a local folder named "s3:".
    let is_mistyped_url = path.split_once(':').is_some_and(|(start, _)| start.len() > 1 && !start.contains('/'));
    if path.is_empty() || is_mistyped_url {
        return Err(format!("give {expected}"));
    }
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => Ok(path.into()),
    }
}
