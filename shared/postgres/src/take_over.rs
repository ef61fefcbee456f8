//! Standing in for a tool that has names of its own for slot and publication.

use tidegate_core::Result;

use crate::connection::{PostgresUrl, identifier};
use crate::error::Doing;
use crate::source::PostgresSource;
use crate::{publication, slot};

impl PostgresUrl {
    /// Its slot and publication, as far as it names them.
    pub fn names(&self) -> (Option<&str>, Option<&str>) {
        (self.slot.as_deref(), self.publication.as_deref())
    }

    /// With these names, where it has none. The error says what is wrong with them.
    pub fn or_names(mut self, slot: &str, publication: &str) -> Result<Self, String> {
        let (slot, publication) =
            (self.slot.as_deref().unwrap_or(slot), self.publication.as_deref().unwrap_or(publication));
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if !(1..=63).contains(&slot.len()) || !slot.bytes().all(is_allowed) {
            return Err(format!(
                "`{slot}` cannot be a slot's name, which has up to 63 lower-case letters, digits and underscores"
            ));
        }
        if !(1..=63).contains(&publication.len()) {
            return Err(format!("`{publication}` cannot be a publication's name, which has up to 63 bytes"));
        }
        (self.slot, self.publication) = (Some(slot.to_owned()), Some(publication.to_owned()));
        Ok(self)
    }
}

impl PostgresSource {
    /// Such as `PostgreSQL 17.2 on x86_64-pc-linux-gnu, compiled by gcc`.
    pub async fn version(&self) -> Result<String> {
        let query = "SELECT to_json(rtrim(split_part(version(), '(', 1)))";
        Ok(self.plain_connection().await?.value(query, &[], "reading the server's version").await?)
    }

    /// Drops the slot and the publication whoever made them, and says which there were.
    pub async fn drop_slot_and_publication(&self) -> Result<Vec<String>> {
        let (sql, mut removed) = (self.plain_connection().await?, Vec::new());
        if slot::remove(&sql, &self.names.slot).await? {
            removed.push(format!("slot \"{}\"", self.names.slot));
        }
        for publication in publication::read(&sql, &self.names).await? {
            let statement = format!("DROP PUBLICATION {}", identifier(&publication.name));
            match sql.batch_execute(&statement).await.doing("dropping a publication") {
                Ok(()) => removed.push(format!("publication \"{}\"", publication.name)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(removed)
    }
}
