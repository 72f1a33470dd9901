//! The kernel's `mountinfo` format. Paths in it are bytes, so it is not read as text.

use std::borrow::Cow;
use std::io::{self, BufRead};

use super::{Device, Mount, MountId, NamespaceId, PeerGroup};
use crate::model::{Name, NodePath, mask_credentials};

/// Passes over a line that is not well formed.
pub fn parse_mountinfo(text: &[u8], namespace: NamespaceId) -> Vec<Mount> {
    let lines = text.split(|byte| *byte == b'\n');
    lines
        .filter_map(|line| parse_line(line, namespace))
        .collect()
}

/// The same, with one line in memory at a time.
pub fn read_mountinfo(
    text: impl BufRead,
    namespace: NamespaceId,
    mut visit: impl FnMut(Mount),
) -> io::Result<()> {
    let mut names = None;
    for line in text.split(b'\n') {
        if let Some(mut mount) = parse_line(&line?, namespace) {
            // Leaked mounts come in runs, which can share these.
            let own = (mount.fs_type, mount.source, mount.root);
            let shared = names.take().filter(|last| *last == own).unwrap_or(own);
            (mount.fs_type, mount.source, mount.root) = names.insert(shared).clone();
            visit(mount);
        }
    }
    Ok(())
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}

fn options(field: &[u8]) -> impl Iterator<Item = &[u8]> {
    field.split(|byte| *byte == b',')
}

/// A recent ext4 that has stopped after an error still says `rw`, and adds one of these.
fn refuses_writes(fs_type: &Name, option: &[u8]) -> bool {
    let has_stopped = matches!(option, b"emergency_ro" | b"shutdown" | b"abort");
    option == b"ro" || (has_stopped && fs_type.as_str().starts_with("ext"))
}

/// A FUSE or SMB mount's source can be a URL with a password, and a snapshot keeps it.
fn masked_source(source: &[u8]) -> Name {
    let name = Name::new(source);
    match mask_credentials(name.as_str()) {
        Cow::Owned(masked) if masked != name.as_str() => Name::new(masked),
        _ => name,
    }
}

fn parse_line(line: &[u8], namespace: NamespaceId) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ');
    let id = MountId(number(fields.next()?)?);
    let parent = MountId(number(fields.next()?)?);
    let device = Device::parse(str::from_utf8(fields.next()?).ok()?)?;
    let root = fields.next()?;
    let root = NodePath::new(unescape(root.strip_suffix(b"//deleted").unwrap_or(root)));
    let point = NodePath::new(unescape(fields.next()?));
    let mount_options = fields.next()?;

    let (mut group, mut masters) = (None, Vec::new());
    for tag in fields.by_ref().take_while(|field| *field != b"-") {
        let value = |prefix: &[u8]| tag.strip_prefix(prefix).and_then(number).map(PeerGroup);
        group = group.or(value(b"shared:"));
        masters.extend(value(b"master:").or(value(b"propagate_from:")));
    }
    let fs_type = Name::new(fields.next()?);
    let source = masked_source(&unescape(fields.next()?));
    let fs_options = fields.next()?;
    let is_filesystem_read_only =
        options(fs_options).any(|option| refuses_writes(&fs_type, option));
    Some(Mount {
        id,
        parent,
        namespace,
        device,
        root,
        point,
        group,
        masters,
        fs_type,
        source,
        is_read_only: is_filesystem_read_only
            || options(mount_options).any(|option| option == b"ro"),
        is_filesystem_read_only,
        upper_dir: options(fs_options)
            .find_map(|option| option.strip_prefix(b"upperdir="))
            .map(|path| NodePath::new(unescape(path))),
    })
}

/// Undoes the `\040` escapes that the kernel's tables use.
pub fn unescape(field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    let mut rest = field;
    loop {
        rest = match rest {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(filesystem: &str) -> Mount {
        let line = format!("36 35 8:1 / /mnt rw shared:1 - {filesystem}");
        parse_line(line.as_bytes(), NamespaceId(1)).unwrap()
    }

    #[test]
    fn a_password_in_the_source_is_masked() {
        let source = parse("fuse.davfs https://ann:hunter2@files/share rw").source;
        assert!(source.as_str().ends_with("@files/share") && !source.as_str().contains("hunter2"));
    }

    #[test]
    fn an_ext4_that_has_stopped_is_read_only() {
        for (options, is_read_only) in [
            ("rw,emergency_ro", true),
            ("rw,shutdown", true),
            ("ro", true),
            ("rw,errors=remount-ro", false),
        ] {
            let mount = parse(&format!("ext4 /dev/sda1 {options}"));
            assert_eq!(mount.is_filesystem_read_only, is_read_only, "{options}");
        }
    }
}
