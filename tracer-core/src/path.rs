//! Absolute paths on the node, which need not be UTF-8 and have no length limit.

use std::fmt;

use bytes::Bytes;
use serde::{Serialize, Serializer};

use crate::text;

/// The component that stands where a path was too long to be kept whole.
pub const ELISION: &str = "…";

/// An absolute path without `.`, `..` or empty components.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodePath(
    /// Each component with a slash before it, so the root is empty.
    Bytes,
);

impl NodePath {
    pub fn new(path: impl AsRef<[u8]>) -> Self {
        Self::default().join(path)
    }

    /// Appends a relative path by its text alone. A leading slash means nothing.
    pub fn join(&self, path: impl AsRef<[u8]>) -> Self {
        let path = path.as_ref();
        let mut joined = Vec::with_capacity(self.0.len() + path.len() + 1);
        joined.extend_from_slice(&self.0);
        for component in path.split(is_slash) {
            match component {
                b"" | b"." => {}
                b".." => joined.truncate(joined.iter().rposition(is_slash).unwrap_or(0)),
                name => {
                    joined.push(b'/');
                    joined.extend_from_slice(name);
                }
            }
        }
        Self(joined.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        if self.0.is_empty() { b"/" } else { &self.0 }
    }

    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(is_slash).skip(1)
    }

    pub fn depth(&self) -> usize {
        self.components().count()
    }

    /// The first `depth` components.
    pub fn truncated_to(&self, depth: usize) -> Self {
        let len = self.components().take(depth).map(|name| name.len() + 1);
        Self(self.0.slice(..len.sum::<usize>()))
    }

    pub fn parent(&self) -> Option<Self> {
        let slash = self.0.iter().rposition(is_slash)?;
        Some(Self(self.0.slice(..slash)))
    }

    /// This path, then each directory above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn file_name(&self) -> &[u8] {
        self.0.rsplit(is_slash).next().unwrap_or_default()
    }

    /// What is left below `base`, as if `base` were the root.
    pub fn below(&self, base: &Self) -> Option<Self> {
        let rest = self.0.strip_prefix(&*base.0)?;
        let is_boundary = rest.first().is_none_or(is_slash);
        is_boundary.then(|| Self(self.0.slice(base.0.len()..)))
    }

    /// Whether this is `base` or lies under it.
    pub fn is_within(&self, base: &Self) -> bool {
        self.below(base).is_some()
    }

    /// The same path once `from` has been moved to `to`.
    pub fn rebased(&self, from: &Self, to: &Self) -> Option<Self> {
        Some(to.join(self.below(from)?))
    }
}

fn is_slash(byte: &u8) -> bool {
    *byte == b'/'
}

impl AsRef<[u8]> for NodePath {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Display for NodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&text::decode(self.as_bytes())))
    }
}

impl fmt::Debug for NodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl Serialize for NodePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&text::decode(self.as_bytes()))
    }
}
