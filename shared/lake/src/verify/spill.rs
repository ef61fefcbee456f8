//! Entries on disk, spread over files by their keys' hashes, so that each key's can be brought together in little memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use bytes::Buf;
use twox_hash::XxHash3_64;

const FILES: usize = 64;
/// A larger file is spread again, unless that has not helped: equal rows of a table with no key never part.
const LOADED_BYTES: u64 = 24 << 20;
const DEEPEST: u64 = 4;
const HEADER_BYTES: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    /// In the lake.
    Written,
    Deleted,
    /// The key has changed since the lake was read.
    Excused,
    /// The lake's row lies in a partition that the source has let go of.
    Kept,
}

pub struct Entry<'a> {
    pub key: &'a [u8],
    pub side: Side,
    pub seq: i64,
    pub values: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn hashes(&self) -> impl Iterator<Item = u64> {
        self.values.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes))
    }

    /// The length of what follows a header.
    fn body_length(mut header: &[u8]) -> usize {
        usize::from(header.get_u16()) + header.get_u32() as usize
    }

    fn split_from(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut header = bytes.split_off(..HEADER_BYTES)?;
        let (key, values) =
            (bytes.split_off(..usize::from(header.get_u16()))?, bytes.split_off(..header.get_u32() as usize)?);
        let side = *[Side::Source, Side::Written, Side::Deleted, Side::Excused, Side::Kept]
            .get(usize::from(header.get_u8()))?;
        Some(Self { key, side, seq: header.get_i64(), values })
    }
}

/// Its files have no names, and go when the process does.
pub struct Spill {
    depth: u64,
    files: Vec<Option<BufWriter<File>>>,
    pub bytes: u64,
}

impl Spill {
    pub fn new() -> Self {
        Self::at_depth(0)
    }

    fn at_depth(depth: u64) -> Self {
        Self { depth, files: (0..FILES).map(|_| None).collect(), bytes: 0 }
    }

    pub fn push(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let file = match &mut self.files[XxHash3_64::oneshot_with_seed(self.depth, entry.key) as usize % FILES] {
            Some(file) => file,
            unused => unused.insert(BufWriter::with_capacity(32 << 10, tempfile::tempfile()?)),
        };
        self.bytes += (HEADER_BYTES + entry.key.len() + entry.values.len()) as u64;
        let lengths = [&(entry.key.len() as u16).to_be_bytes()[..], &(entry.values.len() as u32).to_be_bytes()];
        let parts = [&[entry.side as u8][..], &entry.seq.to_be_bytes(), entry.key, entry.values];
        lengths.iter().chain(&parts).try_for_each(|part| file.write_all(part))
    }

    /// Passes each key's entries, in the order of their `seq`. More may be pushed afterwards.
    pub fn for_each_key(&mut self, visit: &mut dyn FnMut(&[Entry<'_>])) -> io::Result<()> {
        for writer in self.files.iter_mut().flatten() {
            let size = writer.stream_position()?;
            let (mut file, mut bytes) = (writer.get_ref(), Vec::new());
            file.rewind()?;
            if size > LOADED_BYTES && self.depth < DEEPEST {
                Self::spread(BufReader::new(file), size, self.depth + 1)?.for_each_key(visit)?;
                continue;
            }
            file.read_to_end(&mut bytes)?;
            let mut rest = &bytes[..];
            let mut entries: Vec<_> = std::iter::from_fn(|| Entry::split_from(&mut rest)).collect();
            entries.sort_unstable_by_key(|entry| (entry.key, entry.seq));
            entries.chunk_by(|a, b| a.key == b.key).for_each(&mut *visit);
        }
        Ok(())
    }

    fn spread(mut file: impl Read, mut left: u64, depth: u64) -> io::Result<Self> {
        let (mut spill, mut bytes) = (Self::at_depth(depth), vec![0; HEADER_BYTES]);
        while left > 0 {
            file.read_exact(&mut bytes[..HEADER_BYTES])?;
            bytes.resize(HEADER_BYTES + Entry::body_length(&bytes), 0);
            file.read_exact(&mut bytes[HEADER_BYTES..])?;
            Entry::split_from(&mut &bytes[..]).map_or(Ok(()), |entry| spill.push(&entry))?;
            left = left.saturating_sub(bytes.len() as u64);
        }
        Ok(spill)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_too_large_to_load_is_spread_and_loses_nothing() {
        let (mut spill, values) = (Spill::at_depth(DEEPEST - 1), vec![7; 1 << 20]);
        let shares_a_file =
            |key: &[u8; 4]| (XxHash3_64::oneshot_with_seed(DEEPEST - 1, key) as usize).is_multiple_of(FILES);
        let keys: Vec<_> = (0..).map(u32::to_be_bytes).filter(shares_a_file).take(14).collect();
        for (seq, key) in [2, 1].into_iter().flat_map(|seq| keys.iter().map(move |key| (seq, key))) {
            spill.push(&Entry { key, side: Side::Written, seq, values: &values }).unwrap();
        }
        let mut seen = Vec::new();
        spill
            .for_each_key(&mut |entries| seen.push(entries.iter().map(|entry| entry.seq).collect::<Vec<_>>()))
            .unwrap();
        assert_eq!(seen, vec![[1, 2]; 14]);
    }
}
