//! Absolute paths on the node, which need not be UTF-8 and have no length limit.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeBounds;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text;

/// The component that stands where a path was too long to be kept whole.
pub const ELISION: &str = "…";

/// An absolute path without `.`, `..` or empty components.
///
/// A Windows path begins with its drive (`C:`), with `UNC` or with `Device`. It is
/// compared, and gives its components, in lower case, and is shown as it was spelt.
#[derive(Clone, Default)]
pub struct NodePath {
    /// Each component with a slash before it, so the root is empty.
    key: Bytes,
    /// Of a Windows path: `key` in its own case, byte for byte.
    spelling: Option<Box<Bytes>>,
}

impl NodePath {
    pub fn new(path: impl AsRef<[u8]>) -> Self {
        Self::default().join(path)
    }

    /// Takes either slash. Prefixes such as `\\?\` are the caller's to resolve.
    pub fn windows(path: &str) -> Self {
        let root = Self {
            key: Bytes::new(),
            spelling: Some(Box::default()),
        };
        root.join(path)
    }

    /// Reads a path as JSON has it. Its form says whether it is Windows's.
    pub fn from_text(path: &str) -> Self {
        match path.as_bytes() {
            [b'\\', b'\\', ..] => Self::windows("UNC").join(path),
            [b'\\', ..] => Self::windows(path),
            [drive, b':', ..] if drive.is_ascii_alphabetic() => Self::windows(path),
            _ => Self::new(text::encode(path)),
        }
    }

    pub fn is_windows(&self) -> bool {
        self.spelling.is_some()
    }

    fn spelt(&self) -> &Bytes {
        self.spelling.as_deref().unwrap_or(&self.key)
    }

    fn slice(&self, range: impl RangeBounds<usize> + Clone) -> Self {
        Self {
            key: self.key.slice(range.clone()),
            spelling: self
                .spelling
                .as_ref()
                .map(|spelling| Box::new(spelling.slice(range))),
        }
    }

    /// Appends a relative path by its text alone. A leading slash means nothing.
    pub fn join(&self, path: impl AsRef<[u8]>) -> Self {
        let (path, is_windows) = (path.as_ref(), self.is_windows());
        let mut joined = Vec::with_capacity(self.key.len() + path.len() + 1);
        joined.extend_from_slice(self.spelt());
        for component in path.split(|byte| is_slash(byte) || (is_windows && *byte == b'\\')) {
            match component {
                b"" | b"." => {}
                b".." => joined.truncate(joined.iter().rposition(is_slash).unwrap_or(0)),
                name => {
                    joined.push(b'/');
                    joined.extend_from_slice(name);
                }
            }
        }
        if is_windows {
            Self {
                key: fold_case(&joined).into(),
                spelling: Some(Box::new(joined.into())),
            }
        } else {
            Self {
                key: joined.into(),
                spelling: None,
            }
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        if self.key.is_empty() { b"/" } else { &self.key }
    }

    /// As the node's own system writes it.
    pub fn to_text(&self) -> Cow<'_, str> {
        let Some(spelling) = &self.spelling else {
            return text::decode(self.as_bytes());
        };
        let path = text::decode(spelling).replace('/', "\\");
        Cow::Owned(match self.components().next() {
            Some([_, b':']) if self.depth() == 1 => format!("{}\\", &path[1..]),
            Some([_, b':']) => path[1..].to_owned(),
            Some(b"unc") => format!("\\{}", &path[r"\UNC".len()..]),
            Some(_) => path,
            None => "\\".to_owned(),
        })
    }

    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        self.key.split(is_slash).skip(1)
    }

    /// The components in the case in which they were given.
    pub fn spelt_components(&self) -> impl Iterator<Item = &[u8]> {
        self.spelt().split(is_slash).skip(1)
    }

    pub fn depth(&self) -> usize {
        self.components().count()
    }

    /// The first `depth` components.
    pub fn truncated_to(&self, depth: usize) -> Self {
        let len = self.components().take(depth).map(|name| name.len() + 1);
        self.slice(..len.sum::<usize>())
    }

    pub fn parent(&self) -> Option<Self> {
        let slash = self.key.iter().rposition(is_slash)?;
        Some(self.slice(..slash))
    }

    /// This path, then each directory above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn file_name(&self) -> &[u8] {
        self.key.rsplit(is_slash).next().unwrap_or_default()
    }

    /// What is left below `base`, as if `base` were the root.
    pub fn below(&self, base: &Self) -> Option<Self> {
        self.is_within(base).then(|| self.slice(base.key.len()..))
    }

    /// As it is shown, without `base` if it lies under that.
    pub fn relative_text(&self, base: Option<&Self>) -> String {
        let Some(below) = base.and_then(|base| self.below(base)) else {
            return self.to_string();
        };
        let names: Vec<_> = below.spelt_components().map(text::decode).collect();
        let separator = if self.is_windows() { "\\" } else { "/" };
        text::printable(&names.join(separator)).into_owned()
    }

    /// Whether this is `base` or lies under it.
    pub fn is_within(&self, base: &Self) -> bool {
        let rest = self.key.strip_prefix(&*base.key);
        rest.is_some_and(|rest| rest.first().is_none_or(is_slash))
    }

    /// The same path once `from` has been moved to `to`.
    pub fn rebased(&self, from: &Self, to: &Self) -> Option<Self> {
        Some(to.join(self.below(from)?.spelt()))
    }
}

fn is_slash(byte: &u8) -> bool {
    *byte == b'/'
}

/// Lower case of the same length. NTFS, too, maps only one character to one.
fn fold_case(bytes: &[u8]) -> Vec<u8> {
    let fold = |character: char| {
        let mut lower = character.to_lowercase();
        match (lower.next(), lower.next()) {
            (Some(lower), None) if lower.len_utf8() == character.len_utf8() => lower,
            _ => character,
        }
    };
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_ascii() => text.chars().map(fold).collect::<String>().into(),
        _ => bytes.to_ascii_lowercase(),
    }
}

impl PartialEq for NodePath {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for NodePath {}

impl PartialOrd for NodePath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for NodePath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

impl Hash for NodePath {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl AsRef<[u8]> for NodePath {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Display for NodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&self.to_text()))
    }
}

impl fmt::Debug for NodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl Serialize for NodePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_windows() {
            return serializer.serialize_str(&self.to_text());
        }
        serializer.serialize_str(&text::decode_reversibly(self.as_bytes()))
    }
}

impl<'de> Deserialize<'de> for NodePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_text(&String::deserialize(deserializer)?))
    }
}
