//! Judging a target's stamp against the checkpoint, for a window and for `doctor` alike.

use super::error::WindowError;
use crate::{Adoption, Checkpoint, Delivery, Held, Progress, Result, Stamp};

/// A target and a checkpoint that are meant to belong together.
pub struct Pairing<'a> {
    pub pipeline: &'a str,
    /// Their addresses.
    pub store: String,
    pub target: String,
    pub adopts: Adoption,
}

impl Pairing<'_> {
    /// What the target is known to hold, by its own word and the checkpoint's, which is brought up to that.
    pub fn held_by_target(self, checkpoint: &mut Checkpoint, held: Held) -> Result<Option<Progress>> {
        let Self { pipeline, store, target, adopts } = self;
        let of_another = |target| {
            Err(match adopts {
                Adoption::Foreign => {
                    WindowError::TargetOfEarlierRun { target, pipeline: pipeline.to_owned(), checkpoint: store }
                }
                _ => WindowError::TargetOfAnotherPipeline { target, checkpoint: store },
            }
            .into())
        };
        let is_atomic = held.delivery == Delivery::Atomic;
        let is_ours = held.stamp.as_ref().is_some_and(|stamp| stamp.owner == checkpoint.owner);
        let Some(committed) = checkpoint.committed.clone() else {
            return match held.stamp {
                Some(_) if !is_ours && adopts != Adoption::Anything => of_another(target),
                Some(Stamp { progress, .. }) => {
                    let generation = progress.position.generation + u32::from(!is_ours);
                    checkpoint.generation = checkpoint.generation.max(generation);
                    Ok(Some(progress))
                }
                None => Ok(None),
            };
        };
        // A target that carries our stamp is ours wherever it has been moved.
        if !is_ours && checkpoint.target != target {
            let (pipeline, recorded) = (pipeline.to_owned(), checkpoint.target.clone());
            return Err(WindowError::OtherTarget { pipeline, recorded, given: target }.into());
        }
        let holds = match held.stamp.map(|stamp| stamp.progress) {
            _ if held.sequence.is_some_and(|stored| stored < checkpoint.target_sequence) => {
                format!("has lost messages, of which it had stored {}", checkpoint.target_sequence)
            }
            None if is_atomic => "is empty".to_owned(),
            None => return Ok(Some(committed)),
            // Until our first message, a target that is not atomic still shows the pipeline that we took it from.
            Some(progress) if !is_ours => {
                let is_predecessor = !is_atomic && progress.position.generation < committed.position.generation;
                return if is_predecessor { Ok(Some(committed)) } else { of_another(target) };
            }
            Some(progress) if is_atomic && progress.position < committed.position => {
                format!("ends at {}", progress.position)
            }
            Some(progress) if is_atomic && progress.backfill.load < committed.backfill.load => {
                "lacks a finished load".to_owned()
            }
            Some(progress) => {
                // A target that is not atomic knows only its last message, and commits pass more than that.
                let backfill = std::cmp::max_by_key(committed.backfill, progress.backfill, |cursor| cursor.load);
                let progress = Progress { position: progress.position.max(committed.position), backfill };
                checkpoint.committed = Some(progress.clone());
                checkpoint.target_sequence = held.sequence.unwrap_or(0);
                return Ok(Some(progress));
            }
        };
        Err(WindowError::TargetBehindCheckpoint { target, holds, committed: committed.position }.into())
    }
}
