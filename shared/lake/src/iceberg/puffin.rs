//! Deletion vectors, and the Puffin file that holds them.

use roaring::RoaringTreemap;
use serde_json::json;

use super::manifest::Vector;
use crate::positions::to_bytes;

const FILE_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: &[u8] = &[0xD1, 0xD3, 0x39, 0x64];
/// The id of Iceberg's column `_pos`.
const ROW_POSITION: i32 = 2_147_483_645;

/// Takes each data file's URL and deleted positions. Returns the file, and where each vector is in it.
pub fn write(deleted: &[(&String, &RoaringTreemap)]) -> (Vec<u8>, Vec<Vector>) {
    let (mut file, mut vectors, mut blobs) = (FILE_MAGIC.to_vec(), Vec::new(), Vec::new());
    for (url, positions) in deleted {
        let (offset, body) = (file.len() as u64, [VECTOR_MAGIC, &to_bytes(positions)].concat());
        file.extend((body.len() as u32).to_be_bytes());
        file.extend(&body);
        file.extend(crc32fast::hash(&body).to_be_bytes());
        let length = file.len() as u64 - offset;
        blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [ROW_POSITION],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": offset,
            "length": length,
            "properties": { "referenced-data-file": url, "cardinality": positions.len().to_string() },
        }));
        vectors.push(Vector { data_url: (*url).clone(), offset, length });
    }
    let (footer, no_flags) = (json!({ "blobs": blobs }).to_string(), [0; 4]);
    file.extend([FILE_MAGIC, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &no_flags, FILE_MAGIC].concat());
    (file, vectors)
}

/// `None` if it is damaged.
pub fn read(file: &[u8], vector: &Vector) -> Option<RoaringTreemap> {
    let blob = file.get(vector.offset as usize..)?.get(..vector.length as usize)?;
    let (body, checksum) = blob.get(4..)?.split_last_chunk()?;
    let positions =
        body.strip_prefix(VECTOR_MAGIC).filter(|_| crc32fast::hash(body) == u32::from_be_bytes(*checksum))?;
    RoaringTreemap::deserialize_from(positions).ok()
}
