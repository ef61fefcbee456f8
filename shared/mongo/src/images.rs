//! What to tell the user of a collection that keeps no images.

use tidegate_core::TableName;

use crate::collections::{Collection, quoted};
use crate::options::{MongoOptions, UpdateDocument};

/// A report names this many collections, and `doctor` all of them.
const MOST_IN_A_REPORT: usize = 10;

/// What the events of a collection that keeps no images lack.
pub fn lack(options: &MongoOptions, collection: &Collection) -> Option<String> {
    if collection.has_images || collection.obstacle.is_some() || options.builds_rows {
        return None;
    }
    let after = match options.update_document {
        UpdateDocument::None => None,
        UpdateDocument::PostImageOrLookup => {
            Some("no post-images, so an update's event has the document as it is when read, later updates included")
        }
        UpdateDocument::PostImage => Some("no post-images, so an update's `after` is null"),
    };
    let wants_before = options.wants_pre_images && !options.delivers_events;
    let before = wants_before.then_some("no pre-images, so its events have no `before`");
    let lacks: Vec<_> = after.into_iter().chain(before).collect();
    (!lacks.is_empty()).then(|| format!("{} keeps {}", collection.name, lacks.join(", and ")))
}

pub fn command_to_keep(name: &TableName) -> String {
    format!(
        "db.getSiblingDB({}).runCommand({{collMod: {}, changeStreamPreAndPostImages: {{enabled: true}}}})",
        quoted(&name.schema),
        quoted(&name.name)
    )
}

pub fn warnings(options: &MongoOptions, collections: &[Collection]) -> Vec<String> {
    let warning = |collection: &Collection| {
        Some(format!("{}. Run {}", lack(options, collection)?, command_to_keep(&collection.name)))
    };
    let mut lacking = collections.iter().filter_map(warning);
    let mut warnings: Vec<_> = lacking.by_ref().take(MOST_IN_A_REPORT).collect();
    match lacking.count() {
        0 => {}
        more => warnings.push(format!("{more} more collections keep no images; `tidegate doctor` lists them")),
    }
    warnings
}

pub fn warn_of_missing(name: &TableName) {
    tracing::warn!(
        "an update of {name} has no post-image, so its `after` is null. The collection kept none at the time, or the \
         image has expired. To keep them, run {}, and let changeStreamOptions.preAndPostImages.expireAfterSeconds \
         outlast a stop. `tidegate resync {name}` sends the documents as they are now",
        command_to_keep(name)
    );
}
