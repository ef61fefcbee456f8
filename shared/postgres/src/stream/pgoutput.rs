//! pgoutput's messages, protocol version 1, whatever carried them.
//!
//! Version 1 sends a transaction only after its commit. Version 2 would stream it earlier, and leave us to spool it and
//! to undo its rolled-back savepoints.

use bytes::{Buf, Bytes};
use tidegate_core::{Operation, Row, TableName};

use crate::trail::Commit;

const MICROS_FROM_1970_TO_2000: i64 = 946_684_800_000_000;

#[derive(Debug)]
pub enum Message {
    Begin {
        commit_lsn: u64,
        committed_at: i64,
        xid: u32,
    },
    Commit {
        end_lsn: u64,
    },
    Relation(Relation),
    /// `width` is the number of cells in each of its rows.
    Row {
        table: u32,
        width: usize,
        operation: Operation,
    },
    Truncate {
        tables: Vec<u32>,
    },
    Logical {
        is_transactional: bool,
        end_lsn: u64,
        prefix: String,
        content: Bytes,
    },
    Ignored,
}

impl Message {
    /// The transaction that it begins.
    pub fn begun(&self) -> Option<Commit> {
        let &Self::Begin { commit_lsn, committed_at, xid } = self else { return None };
        Some(Commit { lsn: commit_lsn, xid, time: committed_at })
    }
}

#[derive(Debug)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug)]
pub struct RelationColumn {
    pub name: String,
    pub in_identity: bool,
    pub type_id: u32,
    pub type_modifier: i32,
}

/// `None` for a malformed or unknown message.
pub fn decode(input: Bytes) -> Option<Message> {
    decode_with(input, &mut |name| String::from_utf8_lossy(&name).into_owned())
}

/// What makes text of a name's bytes.
type Naming<'a> = &'a mut dyn FnMut(Bytes) -> String;

#[inline]
pub fn decode_with(mut input: Bytes, naming: Naming<'_>) -> Option<Message> {
    let input = &mut input;
    Some(match input.try_get_u8().ok()? {
        tag @ (b'I' | b'U' | b'D') => row_change(tag, input)?,
        b'B' => Message::Begin {
            commit_lsn: input.try_get_u64().ok()?,
            committed_at: input.try_get_i64().ok()?.saturating_add(MICROS_FROM_1970_TO_2000),
            xid: input.try_get_u32().ok()?,
        },
        b'C' => {
            let (_flags, _commit_lsn) = (input.try_get_u8().ok()?, input.try_get_u64().ok()?);
            Message::Commit { end_lsn: input.try_get_u64().ok()? }
        }
        b'R' => Message::Relation(relation(input, naming)?),
        b'T' => {
            let (count, _options) = (input.try_get_u32().ok()?, input.try_get_u8().ok()?);
            Message::Truncate { tables: (0..count).map(|_| input.try_get_u32().ok()).collect::<Option<_>>()? }
        }
        b'M' => Message::Logical {
            is_transactional: input.try_get_u8().ok()? & 1 == 1,
            end_lsn: input.try_get_u64().ok()?,
            prefix: string(input, naming)?,
            content: (input.try_get_u32().ok()? as usize == input.len()).then(|| input.clone())?,
        },
        // Origins, type names, and the stream abort that Postgres 18 can send although nothing was streamed.
        b'O' | b'Y' | b'A' => Message::Ignored,
        _ => return None,
    })
}

#[inline]
fn row_change(tag: u8, input: &mut Bytes) -> Option<Message> {
    let table = input.try_get_u32().ok()?;
    let (kind, width, first) = tuple(input)?;
    let operation = match (tag, kind) {
        (b'I', b'N') => Operation::Insert(first),
        (b'D', b'K' | b'O') => Operation::Delete(first),
        (b'U', b'N') => Operation::Update { before: None, after: first },
        (b'U', b'K' | b'O') => {
            let (_, _, after) = tuple(input).filter(|(kind, cells, _)| (*kind, *cells) == (b'N', width))?;
            // The old row has every TOASTed value of its key, or under a full identity every one at all.
            let after = if after.has_unchanged() { after.filled_from(&first) } else { after };
            Operation::Update { before: Some(first), after }
        }
        _ => return None,
    };
    Some(Message::Row { table, width, operation })
}

#[inline]
fn tuple(input: &mut Bytes) -> Option<(u8, usize, Row)> {
    let (kind, width) = (input.try_get_u8().ok()?, input.try_get_u16().ok()?.into());
    Some((kind, width, Row::split_from(input, width)?))
}

fn relation(input: &mut Bytes, naming: Naming<'_>) -> Option<Relation> {
    let oid = input.try_get_u32().ok()?;
    let name = TableName::new(string(input, naming)?, string(input, naming)?);
    let has_full_identity = input.try_get_u8().ok()? == b'f';
    let count = input.try_get_u16().ok()?;
    let column = |_| {
        Some(RelationColumn {
            in_identity: input.try_get_u8().ok()? & 1 == 1,
            name: string(input, naming)?,
            type_id: input.try_get_u32().ok()?,
            type_modifier: input.try_get_i32().ok()?,
        })
    };
    Some(Relation { oid, name, has_full_identity, columns: (0..count).map(column).collect::<Option<_>>()? })
}

fn string(input: &mut Bytes, naming: Naming<'_>) -> Option<String> {
    let text = input.split_to(memchr::memchr(0, input)?);
    input.advance(1);
    Some(naming(text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_decoded_row_has_as_many_cells_as_it_claims(
            tag in prop::sample::select(&b"IUDBCRTM"[..]),
            body in prop::collection::vec(prop::sample::select(&b"\0\0\0\0\0\x01\x02\xffNKOtnu"[..]), 0..40),
        ) {
            let message = decode([&[tag], &body[..]].concat().into());
            if let Some(Message::Row { width, operation: Operation::Insert(row) | Operation::Delete(row), .. }) = message {
                prop_assert_eq!(row.cells().count(), width);
            }
        }
    }
}
