//! A snapshotter's `metadata.db`.
//!
//! containerd 1.6.20's native snapshotter wrote this one, on Linux. Snapshot 1 is an image's
//! layer and 2 is outside `k8s.io`. Each of 3 to 132 is named by its number, and 7 was removed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tracer_etw::runtime::containerd::{MAX_HEAD_LEN, revision, snapshots};

use crate::hostile::{seeded, within};

const INDEX: &[u8] = include_bytes!("../data/metadata.db");

#[test]
fn each_containers_snapshot_is_found() {
    let mut found: Vec<_> = snapshots(INDEX)
        .unwrap()
        .into_iter()
        .map(|(id, number)| (number, id.to_string()))
        .collect();
    found.sort();
    let expected = (3..=132)
        .filter(|number| *number != 7)
        .map(|number| (number, format!("{number:064x}")));
    assert_eq!(found, expected.collect::<Vec<_>>());
    assert!(revision(&INDEX[..MAX_HEAD_LEN]) > Some(132));
}

#[test]
fn another_file_is_refused() {
    assert_eq!(snapshots(&INDEX[4000..]), None);
    assert_eq!(snapshots(b""), None);
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_damaged_index_gives_no_more_than_it_held(damage in vec((any::<Index>(), 0..64_usize, 0..40_u8), 1..60)) {
        let mut index = INDEX.to_vec();
        // At the start of a page is what leads to other pages.
        for (page, offset, byte) in damage {
            index[page.index(INDEX.len() / 4096) * 4096 + offset] = byte;
        }
        let found = within(64 * INDEX.len(), || snapshots(&index));
        prop_assert!(found.unwrap_or_default().len() <= INDEX.len() / 16);
    }
}
