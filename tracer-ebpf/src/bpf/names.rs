//! Reading the variable part of the kernel programs' records.

use tracer_core::model::{ELISION, Name, NodePath};

use crate::abi::Span;

/// Empty if the span lies outside the data.
pub fn slice(data: &[u8], span: Span) -> &[u8] {
    let start = usize::from(span.start);
    data.get(start..start + usize::from(span.len))
        .unwrap_or_default()
}

/// The path that a walk named, and whether names were left out of it.
pub fn walked_path(names: &[u8]) -> (NodePath, bool) {
    let mut path = Vec::with_capacity(names.len() + ELISION.len());
    let mut is_truncated = false;
    for name in names.rsplit(|byte| *byte == 0).skip(1) {
        is_truncated |= name.is_empty();
        path.push(b'/');
        path.extend(if name.is_empty() {
            ELISION.as_bytes()
        } else {
            name
        });
    }
    (NodePath::new(path), is_truncated)
}

pub fn comm(bytes: &[u8; 16]) -> Name {
    Name::new(bytes.split(|byte| *byte == 0).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_leaf_first() {
        assert_eq!(walked_path(b""), (NodePath::new("/"), false));
        assert_eq!(
            walked_path(b"c\0b\xff\0a\0"),
            (NodePath::new(b"/a/b\xff/c"), false)
        );
        assert_eq!(walked_path(b"z\0\0a\0"), (NodePath::new("/a/…/z"), true));
        assert_eq!(walked_path(b"z\0\0"), (NodePath::new("/…/z"), true));
    }
}
