//! The YAML of Librarian's `archiver snapshot`.

use tidegate_compat::librarian_archive::DeclaredColumn;
use tidegate_postgres::QueryRows;

use crate::error::ConfigError;
use crate::options::document::{Document, Node};
use crate::options::{BlobAddress, Options};

/// One export of one query.
pub struct Archive {
    /// For the source and the logs.
    pub options: Options,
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
    pub fn translate(document: &Document, given: Options) -> Result<Self, ConfigError> {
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
            options: given.over(options),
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
