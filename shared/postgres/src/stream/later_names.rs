//! What a column may be called now, if the log has it under a name that no catalog has shown.
//!
//! Column rules go by present names. The usual case is a migration that adds a column, fills it, and then gives it the
//! name of the one that it replaces. The log has columns in the order of their numbers, so a column's place shows which
//! it can be. A column that the log may or may not have had then, such as one dropped since, leaves doubt. Then it gets
//! several names, and so the strongest of their rules.

use std::sync::Arc;

use tidegate_core::{Column, EarlierColumns, NumberedNames, TableSchema};

pub struct Timeline<'a> {
    pub known: &'a [Arc<TableSchema>],
    pub before: &'a EarlierColumns,
    /// Those that the log carries now.
    pub present: NumberedNames,
    pub generated: Vec<i16>,
    /// The generated ones that the publication leaves out, and this change has under no name of theirs.
    pub never_logged: Vec<i16>,
    pub highest_column: i16,
}

/// A place among the logged columns whose rank is taken as known.
#[derive(Clone, Copy)]
struct Landmark {
    place: i64,
    rank: i64,
}

impl Timeline<'_> {
    pub fn note_later_names(&self, logged: &mut [Column]) {
        let landmarks = self.landmarks(logged);
        for (place, column) in (1..).zip(logged).filter(|(_, column)| !self.is_known(&column.name)) {
            let next = landmarks.partition_point(|landmark| landmark.place < place);
            column.later_names = self.names_that_fit(place, landmarks[next - 1], landmarks[next]);
        }
    }

    /// A column's number, counting only those that the logged change can have had.
    fn rank(&self, number: i16) -> i64 {
        let absent = self.before.numbering.dropped.iter().chain(&self.never_logged);
        i64::from(number) - absent.filter(|absent| **absent <= number).count() as i64
    }

    /// Both ends, and between them each column that had the same name before the change as it has now.
    fn landmarks(&self, logged: &[Column]) -> Vec<Landmark> {
        let steady = (1..).zip(logged).filter_map(|(place, column)| {
            let now = self.present.iter().find(|(_, name)| *name == column.name)?;
            self.before.carried.contains(now).then(|| Landmark { place, rank: self.rank(now.0) })
        });
        let end = Landmark { place: logged.len() as i64 + 1, rank: self.rank(self.highest_column) + 1 };
        [Landmark { place: 0, rank: 0 }].into_iter().chain(steady).chain([end]).collect()
    }

    fn names_that_fit(&self, place: i64, left: Landmark, right: Landmark) -> Vec<String> {
        // The logged columns on either side need ranks of their own.
        let ranks = left.rank + (place - left.place)..=right.rank - (right.place - place);
        let (mut names, mut places_left) = (Vec::new(), place - left.place);
        for (number, name) in self.present.iter().filter(|(number, _)| self.rank(*number) > left.rank) {
            if places_left > 0 && ranks.contains(&self.rank(*number)) {
                names.push(name.clone());
            }
            // A column that is still there was there when any later one was, and took a place before it if logged.
            places_left -= i64::from(!self.may_have_been_left_out(*number));
        }
        names
    }

    /// By a publication's list of columns, or as a generated one.
    fn may_have_been_left_out(&self, number: i16) -> bool {
        let EarlierColumns { carried, numbering } = self.before;
        let existed = number <= numbering.highest || carried.iter().any(|(old, _)| *old > number);
        (existed || self.generated.contains(&number)) && carried.iter().all(|(old, _)| *old != number)
    }

    fn is_known(&self, name: &str) -> bool {
        self.before.carried.iter().any(|(_, old)| old == name)
            || self.known.iter().flat_map(|table| &table.columns).any(|column| column.name == name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use tidegate_core::{ColumnType, Numbering};

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Add,
        AddGenerated,
        DropExpression(Index),
        Drop(Index),
        Rename(Index),
        /// Renames a column to the name of the last one dropped.
        Succeed(Index),
    }

    #[derive(Default)]
    struct Table {
        columns: NumberedNames,
        highest: i16,
        names_made: u32,
        free_names: Vec<String>,
        generated: Vec<i16>,
        once_generated: Vec<i16>,
    }

    impl Table {
        fn after(&mut self, steps: &[Step]) -> EarlierColumns {
            for step in steps {
                self.names_made += 1;
                let (name, width) = (format!("c{}", self.names_made), self.columns.len());
                match step {
                    Step::Drop(at) if width > 1 => self.free_names.push(self.columns.remove(at.index(width)).1),
                    Step::Rename(at) if width > 0 => self.columns[at.index(width)].1 = name,
                    Step::Succeed(at) if width > 0 => {
                        self.columns[at.index(width)].1 = self.free_names.pop().unwrap_or(name)
                    }
                    Step::DropExpression(at) if !self.generated.is_empty() => {
                        self.once_generated.push(self.generated.remove(at.index(self.generated.len())))
                    }
                    _ => {
                        self.highest += 1;
                        self.generated.extend(matches!(step, Step::AddGenerated).then_some(self.highest));
                        self.columns.push((self.highest, name));
                    }
                }
            }
            let dropped = (1..=self.highest).filter(|number| self.columns.iter().all(|it| it.0 != *number)).collect();
            EarlierColumns {
                carried: self.columns.iter().filter(|it| !self.generated.contains(&it.0)).cloned().collect(),
                numbering: Numbering { highest: self.highest, dropped },
            }
        }
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let of_a_column = |step: fn(Index) -> Step| any::<Index>().prop_map(step);
        let step = prop_oneof![
            6 => Just(Step::Add),
            1 => Just(Step::AddGenerated),
            1 => of_a_column(Step::DropExpression),
            2 => of_a_column(Step::Drop),
            2 => of_a_column(Step::Rename),
            2 => of_a_column(Step::Succeed),
        ];
        prop::collection::vec(step, 0..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_column_gets_its_true_name_and_no_other_unless_the_log_lost_or_gained_one(
            history in [steps(), steps(), steps()],
            is_seen_before in any::<bool>(),
        ) {
            let mut table = Table::default();
            let [before, then, now] = history.map(|steps| table.after(&steps));
            let before = if is_seen_before { before } else { EarlierColumns::default() };
            // A new column that was generated for a while leaves no trace of that.
            if table.once_generated.iter().any(|number| *number > before.numbering.highest) {
                return Ok(());
            }
            let generated: Vec<_> = table.generated.iter().copied().filter(|it| !now.numbering.dropped.contains(it)).collect();
            let timeline = Timeline {
                known: &[],
                before: &before,
                present: now.carried,
                never_logged: generated.clone(),
                generated,
                highest_column: table.highest,
            };
            let column = |(_, name): &(i16, String)| Column::new(name, ColumnType::Text, "text");
            let mut logged: Vec<_> = then.carried.iter().map(column).collect();
            timeline.note_later_names(&mut logged);

            let is_in_doubt = now.numbering.dropped != before.numbering.dropped || !table.once_generated.is_empty();
            for ((number, _), column) in then.carried.iter().zip(&logged) {
                let name = table.columns.iter().find(|it| it.0 == *number && !timeline.is_known(&column.name));
                let Some((_, name)) = name else { continue };
                prop_assert!(column.later_names.contains(name), "{column:?} is now {name}");
                prop_assert!(is_in_doubt || column.later_names.len() == 1, "{column:?} is only {name}");
            }
        }
    }
}
