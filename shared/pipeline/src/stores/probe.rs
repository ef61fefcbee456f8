//! For `doctor`: whether a folder or a bucket can be written. Nothing is left behind.

use std::path::Path;

use tidegate_core::stored::unique_id;
use tidegate_core::{Condition, Findings, Put, Result};

use super::open::blobs;
use crate::options::BlobAddress;

pub async fn check_writing(address: &BlobAddress, check: &'static str, findings: &mut Findings) {
    let outcome = try_writing(address, check, findings).await;
    findings.require(check, outcome);
}

async fn try_writing(address: &BlobAddress, check: &'static str, findings: &mut Findings) -> Result<()> {
    if let BlobAddress::Folder(folder) = address {
        check_writable(folder, check, findings);
        return Ok(());
    }
    let (store, probe) = (blobs(address).await?, format!("_tidegate/doctor-{}", unique_id()));
    store.put_if(&probe, "probe".into(), &Condition::Absent).await?;
    let repeated = store.put_if(&probe, "probe".into(), &Condition::Absent).await;
    store.delete(&[probe]).await?;
    match repeated? {
        Put::Refused => findings.pass(check, format!("{} can be written", store.address())),
        Put::Stored { .. } => findings.warn(
            check,
            format!("{} ignores conditions on writes, so overlapping windows can lose a commit", store.address()),
            "Use a store that honours If-None-Match and If-Match",
        ),
    }
    Ok(())
}

/// Tries a file in the nearest folder that exists, so that `folder` itself is not created.
pub fn check_writable(folder: &Path, check: &'static str, findings: &mut Findings) {
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    let probe = nearest.join(format!(".tidegate-doctor-{}", unique_id()));
    let written = std::fs::write(&probe, "probe");
    drop(std::fs::remove_file(&probe));
    match written {
        Ok(()) => findings.pass(check, format!("{} can be written", folder.display())),
        Err(cause) => findings.block(
            check,
            format!("cannot write in {}: {cause}", nearest.display()),
            "Name a folder that this user may write in; in Lambda, use s3:// and dynamodb://",
        ),
    }
}
