//! Whether the catalog can be read, and has room for this lake's tables.

use tidegate_core::url::Parts;
use tidegate_core::{Findings, Result};

use crate::config::{Config, wiring};
use crate::options::{CatalogAddress, RestAddress};
use crate::stores;

const CHECK: &str = "catalog.access";

pub async fn examine(config: &Config, findings: &mut Findings) -> Result<()> {
    match &config.catalog {
        Some(CatalogAddress::Rest(address)) => examine_rest(config, address, findings).await,
        _ => examine_glue(config, findings).await,
    }
}

async fn examine_rest(config: &Config, address: &RestAddress, findings: &mut Findings) -> Result<()> {
    let catalog = stores::rest_catalog(address, &config.id, config.lake())?;
    let (name, hosts) = (catalog.address(), Parts::of(&address.uri).hosts);
    let is_local =
        ["localhost", "127.0.0.1", "[::1]"].iter().any(|it| hosts == *it || hosts.starts_with(&format!("{it}:")));
    if address.uri.starts_with("http://") && !is_local {
        findings.warn(
            "catalog.tls",
            format!("logins and storage keys go to and from {name} in plain text"),
            "Use https://",
        );
    }
    if !catalog.has_namespace().await? {
        let message = format!("{name} has no such namespace, and the first window must create it");
        findings.warn(CHECK, message, "Allow the login to create it, or correct --catalog");
        return Ok(());
    }
    findings.pass(CHECK, format!("{name} can be read"));
    let Some(lake) = config.lake() else { return Ok(()) };
    // A source that fails has been reported already.
    let discovered = async { wiring::source(config)?.discover().await }.await.unwrap_or_default();
    let captured = discovered.iter().filter(|table| table.status != "exclude").map(|table| table.table.as_str());
    let outcome = tidegate_lake::examine_rest_tables(stores::lake(lake).await?, &*catalog, captured.collect()).await;
    if let Some(count) = findings.require("catalog.tables", outcome) {
        findings.pass(
            "catalog.tables",
            format!("no other table has a name that this lake needs, and {count} of its own can be read"),
        );
    }
    Ok(())
}

#[cfg(feature = "aws")]
async fn examine_glue(config: &Config, findings: &mut Findings) -> Result<()> {
    let Some((database, place)) = config.glue() else { return Ok(()) };
    let Some(mut others) = tidegate_store::glue_tables(&stores::aws::settings_at(place).await?, database).await? else {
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
async fn examine_glue(config: &Config, findings: &mut Findings) -> Result<()> {
    findings.require(CHECK, crate::config::wiring::Plugs::default().catalog(config).await);
    Ok(())
}
