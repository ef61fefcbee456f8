//! How the rows of a table that joins the pipeline came about.
//!
//! Tables are placed in time by the transactions that created them. Their ids will not do, because those wrap.

use tidegate_core::History;

use crate::look::Look;
use crate::publication::Published;
use crate::state::State;

pub struct Chronicle<'a> {
    pub state: &'a State,
    pub now: &'a Look,
    /// The registry can change the selection at any moment.
    pub uses_registry: bool,
    /// As in [`Server::lacks_publication_fix`](crate::state::Server), for a publication that someone else alters.
    pub may_drop_joiners: bool,
}

impl Chronicle<'_> {
    pub fn history_of(&self, published: &Published) -> History {
        let Published { table, routes, .. } = published;
        let is_new = |at_set_up| self.now.snapshot.is_newer(created_by(published), at_set_up);
        let is_new = self.state.at_set_up.as_ref().is_some_and(is_new) || table.oid > self.state.newest_table;
        let is_left_behind = table.lineage.iter().any(|level| self.state.left_behind.contains(&level.id));
        if self.is_logged_from_birth(published) {
            History::Logged { needs_first_load: false }
        } else if self.may_drop_joiners && self.has_just_joined(published)
            || is_new && routes.iter().any(|route| route.is_indirect)
        {
            History::Incomplete
        } else if is_new || self.state.follows_a_gap || is_left_behind {
            History::Missed
        } else {
            History::Unknown
        }
    }

    pub fn has_just_joined(&self, Published { routes, .. }: &Published) -> bool {
        routes.iter().all(|route| route.opened_by.iter().any(|id| self.is_since_last_look(*id)))
    }

    /// Whether it is newer than the last look, has been published from its first moment, and was selected all along.
    fn is_logged_from_birth(&self, published: &Published) -> bool {
        let (table, born) = (&published.table, created_by(published));
        let has_one_selection = self.state.last_look.as_ref().is_some_and(|last| last.selection == self.now.selection);
        // A table's first file has the table's id. With another, it may have been unlogged.
        let is_first_file = |id: u32, file: u32| file == id || file == 0;
        has_one_selection
            && !self.uses_registry
            && self.is_since_last_look(born)
            && table.lineage.iter().all(|level| level.has_first_name || !self.is_since_last_look(level.named_by))
            && is_first_file(table.oid, table.file)
            && table.partitions.iter().all(|part| part.was_born_there && is_first_file(part.id, part.file))
            && !self.is_since_last_look(published.revision.written_by)
            && !self.has_just_joined(published)
    }

    fn is_since_last_look(&self, xmin: u32) -> bool {
        self.state.last_look.as_ref().is_some_and(|last| self.now.snapshot.is_newer(xmin, &last.snapshot))
    }
}

fn created_by(published: &Published) -> u32 {
    published.table.lineage.first().map_or(0, |level| level.created_by)
}
