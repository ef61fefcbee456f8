//! A row's values as a few hashes: one for each column that a change may leave unsent, and one for all the rest.

use arrow_array::RecordBatch;
use twox_hash::XxHash3_64;

use super::Alignment;
use crate::types::LakeType;

/// The lowest bit of a hash, which is free for whoever holds it.
pub const DIFFERS: u64 = 1;

#[derive(Default)]
pub struct Slots(Vec<Vec<usize>>);

impl Slots {
    pub fn of(alignment: &Alignment) -> Self {
        let may_be_unsent = |place: &usize| {
            let kind = &alignment.columns.all[*place].kind;
            matches!(kind, LakeType::Text | LakeType::Binary | LakeType::List(_) | LakeType::Decimal { .. })
        };
        let (alone, together): (Vec<_>, Vec<_>) = alignment.values.iter().copied().partition(may_be_unsent);
        let slots = alone.into_iter().map(|place| vec![place]).chain([together]);
        Self(slots.filter(|places| !places.is_empty()).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Row by row.
    pub fn hashes(&self, alignment: &Alignment, batch: &RecordBatch) -> Vec<u64> {
        let mut hashes = vec![0; batch.num_rows() * self.len()];
        for (slot, places) in self.0.iter().enumerate() {
            let values = alignment.keys_at(batch, places);
            for (hash, value) in hashes.iter_mut().skip(slot).step_by(self.len()).zip(values.iter()) {
                *hash = XxHash3_64::oneshot(value) & !DIFFERS;
            }
        }
        hashes
    }

    /// `unsent` are places.
    pub fn is_sent(&self, slot: usize, unsent: &[usize]) -> bool {
        unsent.is_empty() || !self.0[slot].iter().any(|place| unsent.contains(place))
    }
}
