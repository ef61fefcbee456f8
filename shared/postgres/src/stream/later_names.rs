//! What a column may be called now, if the log has it under a name that no catalog has shown.
//!
//! Column rules go by present names. The usual case is a migration that adds a column, fills it, and then gives it the
//! name of the one that it replaces. The log has columns in the order of their numbers, so a column's place shows which
//! it can be. Only a drop leaves doubt. Then it gets several names, and so the strongest of their rules.

use std::sync::Arc;

use tidegate_core::{Column, NumberedNames, TableSchema};

pub struct Timeline<'a> {
    pub known: &'a [Arc<TableSchema>],
    /// At some time before the logged change. Empty if no such time is known.
    pub before: &'a NumberedNames,
    /// Those that the log carries now.
    pub present: NumberedNames,
    pub highest_column: i16,
}

/// A place among the logged columns whose number is certain.
#[derive(Clone, Copy)]
struct Landmark {
    place: i64,
    number: i64,
}

impl Timeline<'_> {
    pub fn note_later_names(&self, logged: &mut [Column]) {
        let landmarks = self.landmarks(logged);
        for (place, column) in (1..).zip(logged).filter(|(_, column)| !self.is_known(&column.name)) {
            let next = landmarks.partition_point(|landmark| landmark.place < place);
            column.later_names = self.names_that_fit(place, landmarks[next - 1], landmarks[next]);
        }
    }

    /// Both ends, and between them each column that had the same name before the change as it has now.
    fn landmarks(&self, logged: &[Column]) -> Vec<Landmark> {
        let steady = (1..).zip(logged).filter_map(|(place, column)| {
            let now = self.present.iter().find(|(_, name)| *name == column.name)?;
            self.before.contains(now).then_some(Landmark { place, number: now.0.into() })
        });
        let end = Landmark { place: logged.len() as i64 + 1, number: i64::from(self.highest_column) + 1 };
        [Landmark { place: 0, number: 0 }].into_iter().chain(steady).chain([end]).collect()
    }

    fn names_that_fit(&self, place: i64, left: Landmark, right: Landmark) -> Vec<String> {
        // The logged columns on either side need numbers of their own.
        let numbers = left.number + (place - left.place)..=right.number - (right.place - place);
        let (mut names, mut places_left) = (Vec::new(), place - left.place);
        for (number, name) in self.present.iter().filter(|(number, _)| i64::from(*number) > left.number) {
            if places_left > 0 && numbers.contains(&i64::from(*number)) {
                names.push(name.clone());
            }
            // A column that is still there was there when any later one was, and took a place before it.
            places_left -= i64::from(!self.was_left_out(*number));
        }
        names
    }

    /// By a publication's list of columns, or as a generated one.
    fn was_left_out(&self, number: i16) -> bool {
        self.before.iter().map(|(old, _)| *old).find(|old| *old >= number).is_some_and(|old| old > number)
    }

    fn is_known(&self, name: &str) -> bool {
        self.before.iter().any(|(_, old)| old == name)
            || self.known.iter().flat_map(|table| &table.columns).any(|column| column.name == name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use tidegate_core::ColumnType;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Add,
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
    }

    impl Table {
        fn after(&mut self, steps: &[Step]) -> NumberedNames {
            for step in steps {
                self.names_made += 1;
                let (name, width) = (format!("c{}", self.names_made), self.columns.len());
                match step {
                    Step::Drop(at) if width > 1 => self.free_names.push(self.columns.remove(at.index(width)).1),
                    Step::Rename(at) if width > 0 => self.columns[at.index(width)].1 = name,
                    Step::Succeed(at) if width > 0 => {
                        self.columns[at.index(width)].1 = self.free_names.pop().unwrap_or(name)
                    }
                    _ => {
                        self.highest += 1;
                        self.columns.push((self.highest, name));
                    }
                }
            }
            self.columns.clone()
        }
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let of_a_column = |step: fn(Index) -> Step| any::<Index>().prop_map(step);
        let step = prop_oneof![
            3 => Just(Step::Add),
            1 => of_a_column(Step::Drop),
            1 => of_a_column(Step::Rename),
            1 => of_a_column(Step::Succeed),
        ];
        prop::collection::vec(step, 0..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_column_gets_its_true_name_and_no_other_unless_one_was_dropped(
            history in [steps(), steps(), steps()],
            is_seen_before in any::<bool>(),
        ) {
            let mut table = Table::default();
            let [before, then, present] = history.map(|steps| table.after(&steps));
            let before = if is_seen_before { before } else { NumberedNames::new() };
            let timeline = Timeline { known: &[], before: &before, present, highest_column: table.highest };
            let mut logged: Vec<_> = then.iter().map(|(_, name)| Column::new(name, ColumnType::Text, "text")).collect();
            timeline.note_later_names(&mut logged);

            let has_dropped_one = table.columns.len() < table.highest as usize;
            for ((number, _), column) in then.iter().zip(&logged).filter(|(_, it)| !timeline.is_known(&it.name)) {
                let Some((_, name)) = table.columns.iter().find(|it| it.0 == *number) else { continue };
                prop_assert!(column.later_names.contains(name), "{column:?} is now {name}");
                prop_assert!(has_dropped_one || column.later_names.len() == 1, "{column:?} is only {name}");
            }
        }
    }
}
