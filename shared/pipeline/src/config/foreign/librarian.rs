//! Librarian's checkpoint file, and the YAML of its `archiver snapshot`. The rest of its settings are flags.

use base64::prelude::{BASE64_STANDARD, Engine};
use tidegate_core::Lsn;
use tidegate_lake::DeclaredColumn;
use tidegate_postgres::QueryRows;

use super::document::{Document, Node};
use crate::config::{BlobAddress, Config, Options, file, identifier};
use crate::error::ConfigError;

/// Adds where Librarian stopped, if this is its format and it left a file.
pub fn with_librarians_position(mut options: Options) -> Result<Options, ConfigError> {
    if options.list("format") != ["librarian"] || options.parse_entry("compat", "start", |_| Ok(()))?.is_some() {
        return Ok(options);
    }
    let Some(id) = options.parse("id", identifier)? else { return Ok(options) };
    let path = format!("dev/checkpoints/{id}.checkpoint");
    let text = match std::fs::read_to_string(&path) {
        Ok(text) => text,
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(options),
        Err(cause) => return Err(ConfigError::UnreadableFile { path, cause: cause.to_string() }),
    };
    let origin = format!("`position` in {path}");
    let reason = "it is neither an LSN nor a resume token. Restore that file, or remove it to do without".to_owned();
    let position = position_in(&text).ok_or_else(|| ConfigError::Invalid { origin: origin.clone(), reason })?;
    options.put_entry("compat", "start", &position, &origin);
    Ok(options)
}

fn position_in(checkpoint: &str) -> Option<String> {
    let checkpoint: serde_json::Value = serde_json::from_str(checkpoint.trim_start_matches('\u{feff}')).ok()?;
    let text = String::from_utf8(BASE64_STANDARD.decode(checkpoint["position"].as_str()?).ok()?).ok()?;
    #[cfg(feature = "mongo")]
    if let Some(token) = BASE64_STANDARD.decode(&text).ok().and_then(|bson| tidegate_mongo::token_in(&bson)) {
        return Some(token);
    }
    text.parse::<Lsn>().is_ok().then_some(text)
}

/// One export of one query.
pub struct Archive {
    /// For the source and the logs.
    pub config: Config,
    pub query: String,
    /// `schema.table`
    pub source_name: String,
    pub destination: BlobAddress,
    pub rows_per_file: Option<u64>,
    pub columns: Vec<DeclaredColumn>,
    pub columns_origin: String,
    pub warnings: Vec<String>,
}

impl Archive {
    pub async fn load(given: Options) -> tidegate_core::Result<Self> {
        let (path, text) = file::read(&given).await?.ok_or(ConfigError::Missing("config"))?;
        Ok(Self::translate(&Document::parse(&text, &path)?, given)?)
    }

    fn translate(document: &Document, given: Options) -> Result<Self, ConfigError> {
        let archiver = document.root().get("archiver")?;
        let (source, preserver) = (archiver.get("source")?, archiver.get("preserver")?);
        document.root().get("global")?.pass_over(&["logger"])?;
        archiver.pass_over(&["name"])?;
        preserver.pass_over(&["type"])?;

        let (mut options, connection) = (Options::new(), source.get("connection_string")?);
        if !given.values.contains_key("source") {
            options.put("source", [connection.required()?], &connection.origin());
        }
        let (schema, table) = (source.get("schema")?.text()?, source.get("table")?);
        let query = match source.get("query")?.text()? {
            Some(query) => query,
            None => QueryRows::whole_table(schema.as_deref(), &table.required()?),
        };
        let declared = preserver.get("parquet")?.get("schema")?;
        Ok(Self {
            config: Config::check(&given.over(options))?,
            query,
            source_name: format!("{}.{}", schema.unwrap_or_default(), table.text()?.unwrap_or_default()),
            destination: destination(&archiver.get("repository")?)?,
            rows_per_file: preserver.get("batch_size_num_records")?.count()?,
            columns: declared.items()?.iter().map(column).collect::<Result<_, _>>()?,
            columns_origin: declared.origin(),
            warnings: document.warnings(),
        })
    }
}

fn destination(repository: &Node<'_>) -> Result<BlobAddress, ConfigError> {
    repository.pass_over(&["local", "s3"])?;
    let kind = repository.get("type")?;
    let url = match kind.required()?.to_lowercase().as_str() {
        "local" => format!("file://{}", repository.get("local")?.get("path")?.required()?),
        "s3" => repository.get("s3")?.bucket_url("s3")?,
        other => return Err(kind.invalid(format!("`{other}` is neither local nor s3"))),
    };
    BlobAddress::parse(&url, "a folder or a bucket").map_err(|reason| repository.invalid(reason))
}

fn column(field: &Node<'_>) -> Result<DeclaredColumn, ConfigError> {
    let number =
        |key| Ok::<_, ConfigError>(field.get(key)?.count()?.map(|count| i32::try_from(count).unwrap_or(i32::MAX)));
    let is_optional = field.get("repetition_type")?.parse(|text| match text.to_uppercase().as_str() {
        repetition @ ("OPTIONAL" | "REQUIRED") => Ok(repetition == "OPTIONAL"),
        _ => Err(format!("`{text}` is neither OPTIONAL nor REQUIRED")),
    })?;
    let digits = (number("precision")?.or(number("length")?), number("scale")?.unwrap_or(0));
    let (name, kind, converted) =
        (field.get("name")?.required()?, field.get("type")?.required()?, field.get("converted_type")?.text()?);
    DeclaredColumn::new(&name, &kind, converted.as_deref(), is_optional.unwrap_or(false), digits)
        .map_err(|reason| field.invalid(reason))
}
