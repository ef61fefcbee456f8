//! The slot and the publication.

use super::Reader;

#[derive(Clone, Debug)]
pub struct Replication {}

impl Replication {
    pub(super) fn read(reader: &mut Reader) -> Self {
        reader.choice("plugin.name", &[("pgoutput", ())]);
        Self {}
    }
}
