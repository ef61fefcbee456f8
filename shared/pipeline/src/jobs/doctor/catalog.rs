//! Whether the catalog can be read, and has room for this lake's tables.

use tidegate_core::{Findings, Result};

use crate::config::Config;

const CHECK: &str = "catalog.access";

#[cfg(feature = "aws")]
pub async fn examine(config: &Config, findings: &mut Findings) -> Result<()> {
    use crate::config::wiring;
    use crate::stores;

    let Some(database) = &config.catalog else { return Ok(()) };
    let Some(mut others) =
        tidegate_store::glue_tables(&stores::aws::settings_at(&config.catalog_place).await?, database).await?
    else {
        let message = format!("glue://{database} does not exist, and the first window must create it");
        findings.warn(CHECK, message, "Allow glue:CreateDatabase, or correct --catalog");
        return Ok(());
    };
    findings.pass(CHECK, format!("glue://{database} can be read"));
    let Some(lake) = config.lake() else { return Ok(()) };
    let store = stores::lake(lake).await?;
    let id = tidegate_lake::lake_id(store.clone()).await.ok();
    others.retain(|table| table.lake != Some(store.blobs.address()) && (id.is_none() || table.lake_id != id));
    let Some(first) = others.first() else { return Ok(()) };
    // A source that fails has been reported already.
    let discovered = async { wiring::source(config)?.discover().await }.await.unwrap_or_default();
    let is_captured = |name: &String| discovered.iter().any(|table| table.table == *name && table.status != "exclude");
    let fix = "Use a database of its own in --catalog";
    match others.iter().find(|table| table.source_table.as_ref().is_some_and(is_captured)) {
        Some(taken) => {
            findings.block("catalog.tables", format!("glue://{database}/{} describes another lake", taken.name), fix);
        }
        None => {
            let message = format!(
                "glue://{database} holds tables of others, such as {}; a window fails if it needs such a name",
                first.name
            );
            findings.warn("catalog.tables", message, fix);
        }
    }
    Ok(())
}

#[cfg(not(feature = "aws"))]
pub async fn examine(config: &Config, findings: &mut Findings) -> Result<()> {
    findings.require(CHECK, crate::config::wiring::Plugs::default().catalog(config).await);
    Ok(())
}
