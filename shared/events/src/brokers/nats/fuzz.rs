//! Damaged last messages of a stream.

use tidegate_core::Claim;
use tidegate_fuzz::Fuzz;

use super::stamp;

#[test]
fn a_stamp_that_is_read_is_written_as_itself() {
    Fuzz::new(20_000, ["1 owner 7 1 26360680 3 - 1 2", r#"1 owner 7 1 9 0 8265F0+ 0 2 ["a b","\u00e9"]"#]).text(
        |header| {
            let Some((read, parts)) = stamp::read(header) else { return false };
            let claim = Claim { pipeline: String::new(), owner: read.owner.clone(), epoch: read.epoch, adopts: false };
            let again =
                stamp::read(&stamp::write(&claim, &read.progress.position, parts, &read.progress.backfill)).unwrap();
            assert_eq!(again, (read, parts));
            true
        },
    );
}
