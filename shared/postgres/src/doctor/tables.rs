//! Which tables would be captured, and whether the role may publish and read them.

use std::collections::HashSet;

use tidegate_core::{Fault, Findings, Severity};

use super::{DOING, History, PostgresDoctor};
use crate::catalog::Listed;
use crate::connection::{identifier, qualified};
use crate::error::{PostgresError, PostgresResult};
use crate::publication::{Carried, Choice, Publication, Refusal, Survey, is_member, rows_elsewhere};

const CHECK: &str = "source.tables";

impl PostgresDoctor {
    pub(super) async fn check_tables(
        &self,
        publications: &[Publication],
        history: Option<&History<'_>>,
        findings: &mut Findings,
    ) -> PostgresResult<()> {
        let (selection, names) = (&self.source.options.selection, &self.source.names);
        let survey = Survey::take(&self.sql, selection, names, &[], self.server.version).await?;
        let is_set_up = history.is_some_and(|history| history.resume.is_some());
        match self.source.misspelt_tables(&survey) {
            misspelt if survey.described.is_empty() && !misspelt.is_empty() && !is_set_up => {
                findings.explain(Severity::Blocker, CHECK, PostgresError::NothingSelected(misspelt.join(",")));
            }
            misspelt => misspelt.iter().for_each(|name| {
                findings.warn(CHECK, format!("there is no table {name}"), "Correct --tables; see `tidegate discover`");
            }),
        }
        self.source.options.selection.check_patterns(survey.listed.iter().map(|table| &table.name), findings);
        let carried = Carried::read(&self.sql, publications, &survey).await?;
        let captured = match self.source.manages(publications, &self.server) {
            true => self.check_own_publications(publications, &survey, is_set_up, findings).await?,
            false => {
                let joiners = self.source.joiners(&self.sql, &self.server, publications, &survey, &carried).await?;
                self.check_foreign_publication(publications, &survey, &carried, joiners, findings)
            }
        };
        let captured_ids: HashSet<_> = captured.iter().map(|table| table.oid).collect();
        for table in captured.iter().filter_map(|table| survey.described.get(&table.oid)) {
            if let Some(advice) = rows_elsewhere(&survey, table, |oid| captured_ids.contains(&oid)) {
                findings.advise("source.inheritance", advice);
            }
            for warning in survey.partition_warnings(table) {
                findings.advise("source.replica_identity", warning);
            }
        }
        match captured.len() {
            0 => findings.warn(CHECK, "no table would be captured", "`tidegate discover` says why, for each"),
            count => findings.pass(CHECK, format!("tables that would be captured: {count}")),
        }
        self.check_reading(&survey, &carried, &captured, history, findings);
        Ok(())
    }

    async fn check_own_publications<'a>(
        &self,
        publications: &[Publication],
        survey: &'a Survey,
        is_set_up: bool,
        findings: &mut Findings,
    ) -> PostgresResult<Vec<&'a Listed>> {
        let (role, main) = (self.role(), identifier(&self.source.names.main));
        let (captured, foreign): (Vec<_>, Vec<_>) =
            survey.chosen().partition(|table| table.is_owned || is_member(publications, table));
        let create = || {
            let tables: Vec<_> =
                survey.chosen().filter(|table| survey.choice(table.oid) == Some(&Choice::Capture)).collect();
            let tables: Vec<_> = tables.iter().map(|table| qualified(&table.name)).collect();
            let members = if tables.is_empty() { String::new() } else { format!(" FOR TABLE {}", tables.join(", ")) };
            let via_root = self.source.options.via_partition_root;
            format!("CREATE PUBLICATION {main}{members} WITH (publish_via_partition_root = {via_root});")
        };
        let query = "SELECT to_json(has_database_privilege(current_database(), 'CREATE'))";
        // A window leaves those out, and fails only if it could publish nothing.
        let is_stuck = !is_set_up && captured.is_empty() && !foreign.is_empty();
        let severity = if is_stuck { Severity::Blocker } else { Severity::Warning };
        if publications.is_empty() && !is_set_up {
            if self.server.is_standby {
                let message = "this is a standby, where tidegate cannot create a publication";
                findings.block("source.publication", message, format!("{} -- on the primary", create()));
            } else if let Some(first) = foreign.first() {
                let message = format!(
                    "role {role} cannot publish tables that it does not own, such as {} ({} in all)",
                    first.name,
                    foreign.len()
                );
                findings.add(severity, "source.publication", message, format!("{} -- as their owner", create()));
            }
            if !self.server.is_standby
                && severity == Severity::Warning
                && !self.sql.value::<bool>(query, &[], DOING).await?
            {
                let fix = format!("GRANT CREATE ON DATABASE {} TO {role};", identifier(&self.server.database));
                findings.block("source.publication", format!("role {role} may not create a publication"), fix);
            }
        } else {
            for table in &foreign {
                findings.add(
                    severity,
                    "source.publication",
                    format!("{} is left out: role {role} does not own it, so cannot publish it", table.name),
                    format!("ALTER TABLE {} OWNER TO {role}; -- or grant it the owner's role", qualified(&table.name)),
                );
            }
        }
        for table in &survey.listed {
            if let Some(refusal) = self.source.refusal_under_own_publication(survey, table) {
                warn_of_refusal(table, &refusal, &main, findings);
            }
            match survey.choice(table.oid) {
                Some(Choice::Skip(reason)) if table.is_logged => {
                    let advice = reason.after(&format!("{} is left out: ", table.name));
                    findings.advise("source.replica_identity", advice);
                }
                Some(Choice::Skip(reason)) => {
                    let fix = format!("ALTER TABLE {} SET LOGGED;", qualified(&table.name));
                    findings.warn(CHECK, format!("{} is left out: {reason}", table.name), fix);
                }
                _ => {}
            }
        }
        // Before set-up, the fix above brings the others in too.
        Ok(if is_stuck { foreign } else { captured })
    }

    fn check_foreign_publication<'a>(
        &self,
        publications: &[Publication],
        survey: &'a Survey,
        carried: &Carried,
        joiners: Vec<&'a Listed>,
        findings: &mut Findings,
    ) -> Vec<&'a Listed> {
        let main = identifier(&self.source.names.main);
        let [inserts, updates, deletes, truncates] = publications.first().map_or([true; 4], |main| main.publishes);
        if !(inserts && updates && deletes && truncates) {
            let fix = format!("ALTER PUBLICATION {main} SET (publish = 'insert, update, delete, truncate');");
            findings.warn("source.publication", format!("publication {main} leaves out some kinds of change"), fix);
        }
        carried.refusals(survey).for_each(|(table, refusal)| warn_of_refusal(table, refusal, &main, findings));
        for table in carried.absent(survey).filter(|table| joiners.iter().all(|it| it.oid != table.oid)) {
            let message = format!("{} is left out: it is not in publication {main}", table.name);
            let fix = match survey.choice(table.oid) {
                // Adding it as it is would break the application.
                Some(Choice::Skip(reason)) => format!("Before you add it: {reason}"),
                Some(Choice::AppendOnly) => "Add it only if it has a replica identity, or is never updated".to_owned(),
                _ => format!("ALTER PUBLICATION {main} ADD TABLE {};", qualified(&table.name)),
            };
            findings.warn("source.publication", message, fix);
        }
        let captured: Vec<_> = survey.listed.iter().filter(|table| carried.tables.contains_key(&table.oid)).collect();
        for table in captured.iter().filter(|_| updates || deletes) {
            if let Some(Choice::Skip(reason)) = survey.choice(table.oid) {
                let advice = reason.after(&format!("{} is in publication {main}, though ", table.name));
                findings.advise("source.replica_identity", advice);
            }
        }
        [captured, joiners].concat()
    }

    fn check_reading(
        &self,
        survey: &Survey,
        carried: &Carried,
        captured: &[&Listed],
        history: Option<&History<'_>>,
        findings: &mut Findings,
    ) {
        let tables = captured.iter().filter_map(|table| survey.described.get(&table.oid));
        let obstacles = tables.flat_map(|table| {
            let first = survey.obstacle(table, carried.tables.get(&table.oid));
            let lacks_a_grant = matches!(first, Some(PostgresError::MayNotRead { .. }));
            let next = table.row_security(&self.sql.role).filter(|_| lacks_a_grant);
            first.into_iter().chain(next).map(move |obstacle| (table, obstacle))
        });
        for (table, obstacle) in obstacles {
            let is_loaded = history.is_some_and(|history| history.loaded.contains(&table.name));
            let (severity, effect) = match !is_loaded && self.source.options.selection.loads(&table.name, false) {
                true => (Severity::Blocker, "its rows cannot be loaded"),
                false => (Severity::Warning, "a later load of it would be held"),
            };
            let message = format!("{}, so {effect}", obstacle.to_error().cause());
            match obstacle {
                PostgresError::MayNotRead { grants, .. } => {
                    findings.add(severity, "source.privileges", message, grants + ";")
                }
                PostgresError::RowSecurity { role, .. } => {
                    findings.add(severity, "source.row_security", message, format!("ALTER ROLE {role} BYPASSRLS;"))
                }
                locked => findings.explain(Severity::Warning, "source.locks", locked),
            }
        }
    }
}

fn warn_of_refusal(table: &Listed, refusal: &Refusal, publication: &str, findings: &mut Findings) {
    let message = format!("{} is left out: {}", table.name, refusal.reason(&table.name));
    match refusal {
        Refusal::Unlogged(part) => {
            findings.warn(CHECK, message, format!("ALTER TABLE {} SET LOGGED;", qualified(part)))
        }
        Refusal::KeyLeftOut => {
            findings.warn("source.publication", message, format!("Add its key to its column list in {publication}"))
        }
        Refusal::OpenWriters => findings.warn(CHECK, message, "Let those transactions end"),
    }
}
