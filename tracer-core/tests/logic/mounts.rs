//! Reading mount tables, and where an umount reaches in them.

use proptest::prelude::*;
use tracer_core::model::NodePath;
use tracer_core::node::mount::{MountId, MountTable, NamespaceId, parse_mountinfo};

use crate::{jumble, seeded};

const NODE: NamespaceId = NamespaceId(1);

fn escape(bytes: &[u8]) -> Vec<u8> {
    let escaped = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    bytes.iter().flat_map(escaped).collect()
}

#[test]
fn an_umount_reaches_peers_and_slaves_at_any_depth_and_no_other_copy() {
    let namespaces = [
        ("10 1 8:1 / / rw shared:1", "11 10 0:9 / /k/v rw"),
        ("20 2 8:1 /k /host rw shared:1", "21 20 0:9 / /host/v rw"),
        ("30 3 8:1 / / rw shared:2 master:1", "31 30 0:9 / /k/v rw"),
        ("40 4 8:1 / / rw master:2", "41 40 0:9 / /k/v rw"),
        ("50 5 8:1 / / rw", "51 50 0:9 / /k/v rw"),
        ("60 6 8:1 / / rw master:1", "61 60 0:9 / /data rw"),
    ];
    let mounts = (1..).zip(namespaces).flat_map(|(id, (top, volume))| {
        let text = format!("{top} - ext4 /dev/sda1 rw\n{volume} - tmpfs tmpfs rw\n");
        parse_mountinfo(text.as_bytes(), NamespaceId(id))
    });
    let table: MountTable = mounts.collect();
    let volume = table.get(MountId(11)).unwrap();
    let reach = table.reach(volume).unwrap();
    let reached = table
        .copies(volume)
        .filter(|copy| table.is_reached(copy, &reach));
    assert_eq!(
        reached.map(|copy| copy.id.0).collect::<Vec<_>>(),
        [21, 31, 41]
    );
    assert!(table.reach(table.get(MountId(51)).unwrap()).is_none());
}

#[test]
fn a_look_up_ends_in_the_top_mount_and_never_in_a_covered_one() {
    let lines = [
        "1 0 8:1 / /",
        "2 1 0:2 / /a",
        "3 2 0:3 / /a/b",
        "4 2 0:4 / /a",
    ];
    let text = lines
        .map(|line| format!("{line} rw - tmpfs tmpfs rw\n"))
        .concat();
    let table: MountTable = parse_mountinfo(text.as_bytes(), NODE).into_iter().collect();
    let id = |path| table.containing(NODE, &NodePath::new(path)).unwrap().id.0;
    assert_eq!([id("/ab"), id("/a"), id("/a/b/c")], [1, 4, 4]);
}

/// Lines that are well formed, but whose parents and groups may form loops.
fn tangled_table() -> impl Strategy<Value = Vec<u8>> {
    let line = (
        0..6u32,
        0..6u32,
        "(/[ab]){0,2}",
        "(/[ab]){0,2}",
        0..3u32,
        0..3u32,
    );
    let line = line.prop_map(|(id, parent, root, point, group, master)| {
        format!("{id} {parent} 0:1 /{root} /{point} rw shared:{group} master:{master} - t s rw\n")
    });
    prop::collection::vec(line, 0..8).prop_map(|lines| lines.concat().into_bytes())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_mount_point_is_read_back(point in any::<Vec<u8>>(), source in "[^\0]+") {
        let point = NodePath::new(point);
        let line = [b"7 1 0:5 / ", &escape(point.as_bytes())[..], b" ro - tmpfs ", &escape(source.as_bytes()), b" rw"];
        let mounts = parse_mountinfo(&line.concat(), NODE);
        prop_assert_eq!(mounts.len(), 1);
        prop_assert_eq!((&mounts[0].point, mounts[0].source.as_str()), (&point, &*source));
        prop_assert!(mounts[0].is_read_only);
    }

    #[test]
    fn every_question_on_any_table_ends(text in prop_oneof![
        tangled_table(),
        jumble(&[" ", "\n", "1", "2 1 0:1 ", "/ ", "/a", "rw ", "- ", "shared:", "\\", "040", "4294967296"]),
    ]) {
        let table: MountTable = parse_mountinfo(&text, NODE).into_iter().collect();
        for mount in table.iter() {
            let top = table.containing(NODE, &mount.point);
            prop_assert!(top.is_none_or(|top| mount.point.is_within(&top.point)));
            prop_assert!(table.copies(mount).all(|copy| copy.id != mount.id));
            prop_assert!(table.reach(mount).is_none_or(|reach| table.is_reached(mount, &reach)));
        }
    }
}
