// Runs one window into ./lake, and prints the lake's Iceberg tables if they have changed: own_catalog postgres://…

use tidegate_pipeline::{BoxError, Catalog, CatalogTable, Definition, Options, Pipeline};

struct Printer;

impl Catalog for Printer {
    async fn register(&self, tables: &[CatalogTable], _revision: u64) -> Result<(), BoxError> {
        for table in tables {
            if let Definition::Iceberg(metadata) = table.definition() {
                println!("{} {metadata}", table.source_table());
            }
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let source = std::env::args().nth(1).ok_or("give the source's URL")?;
    let options = Options::new().with("source", &source)?.with("target", "lake")?;
    Pipeline::new(options).await?.with_catalog(Printer).drain().await?;
    Ok(())
}
