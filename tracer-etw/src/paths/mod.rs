//! One canonical path for the many forms that Windows accepts.

mod long_names;
mod short_names;

use tracer_core::model::NodePath;

pub use self::long_names::LongNames;
pub use self::short_names::SeenNames;
use self::short_names::is_short;

/// What says "the rest is an NT name", in lower case.
const NT_PREFIXES: [&str; 5] = ["/?/", "/./", "??/", "dosdevices/", "global??/"];
const NETWORK_DEVICES: [&[u8]; 2] = [b"mup", b"lanmanredirector"];

/// Reads a DOS, verbatim or NT path by its text alone.
pub fn parse(text: &str) -> NodePath {
    let text = text.replace('\\', "/");
    let Some(rooted) = text.strip_prefix('/') else {
        return NodePath::windows(&text);
    };
    let after = |text: &'_ str, prefix: &str| -> Option<usize> {
        let start = text.get(..prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(prefix.len())
    };
    let path = match NT_PREFIXES.iter().find_map(|prefix| after(rooted, prefix)) {
        Some(len) => {
            let rest = &rooted[len..];
            NodePath::windows(&rest[after(rest, "globalroot/").unwrap_or(0)..])
        }
        None if rooted.starts_with('/') => NodePath::windows("UNC").join(rooted),
        None => NodePath::windows(rooted),
    };
    as_network_path(&path).unwrap_or(path)
}

/// `\Device\Mup\[redirector\][;Z:session\]server\share`.
fn as_network_path(path: &NodePath) -> Option<NodePath> {
    let mut names = path.components();
    if names.next()? != b"device" || !NETWORK_DEVICES.contains(&names.next()?) {
        return None;
    }
    let marks = names
        .take(2)
        .enumerate()
        .filter(|(_, name)| name.starts_with(b";"));
    let depth = 2 + marks.last().map_or(0, |(at, _)| at + 1);
    path.rebased(&path.truncated_to(depth), &NodePath::windows("UNC"))
}

/// Other names for directories: devices for drives, and links for their targets.
#[derive(Clone, Debug, Default)]
pub struct Aliases(Vec<(NodePath, NodePath)>);

impl Aliases {
    pub fn add(&mut self, alias: NodePath, directory: NodePath) {
        let is_new = !self.0.iter().any(|(known, _)| *known == alias);
        if is_new && alias != directory && alias.depth() > 0 && directory.depth() > 0 {
            self.0.push((alias, directory));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(NodePath, NodePath)> {
        self.0.iter()
    }

    /// Leaves short names as they are.
    pub fn resolve(&self, text: &str) -> NodePath {
        self.apply(parse(text))
    }

    fn apply(&self, mut path: NodePath) -> NodePath {
        // A device leads to a drive, and a link on that drive leads on.
        for _ in 0..2 {
            let matching = self.0.iter().filter(|(alias, _)| path.is_within(alias));
            let longest = matching.max_by_key(|(alias, _)| alias.as_bytes().len());
            match longest.and_then(|(alias, directory)| path.rebased(alias, directory)) {
                Some(rebased) => path = rebased,
                None => break,
            }
        }
        path
    }

    pub fn canonical_path(&self, text: &str, names: &mut dyn LongNames) -> NodePath {
        let mut path = self.resolve(text);
        let name_at = |path: &NodePath, depth| {
            let name = path.spelt_components().nth(depth)?;
            Some(String::from_utf8_lossy(name).into_owned())
        };
        if !path.components().any(is_short) {
            return path;
        }
        for depth in 1..path.depth().min(short_names::MAX_DEPTH) {
            let directory = path.truncated_to(depth);
            let short = name_at(&path, depth).filter(|name| is_short(name.as_bytes()));
            if let Some(long) = short.and_then(|short| names.long_name(&directory, &short)) {
                let rebased = path.rebased(&path.truncated_to(depth + 1), &directory.join(long));
                path = rebased.unwrap_or(path);
            }
        }
        self.apply(path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = r"C:\var\lib\kubelet\pods\9f00e058-808b\volumes\kubernetes.io~empty-dir\a";

    fn canonical_path(text: &str) -> NodePath {
        let mut aliases = Aliases::default();
        aliases.add(parse(r"\Device\HarddiskVolume1\"), parse(r"C:\"));
        aliases.add(parse(r"C:\k"), parse(r"C:\var\lib\kubelet"));
        let mut names = SeenNames::default();
        names.learn(&parse(FILE));
        aliases.canonical_path(text, &mut names)
    }

    #[test]
    fn every_form_reaches_the_same_path() {
        let tail = &FILE[2..];
        for text in [
            FILE.to_uppercase(),
            FILE.replace('\\', "/"),
            format!(r"{FILE}\"),
            format!(r"\\?\{FILE}"),
            format!(r"\\.\{FILE}"),
            format!(r"\??\{FILE}"),
            format!(r"\GLOBAL??\{FILE}"),
            format!(r"\Device\HarddiskVolume1{tail}"),
            format!(r"\\?\GLOBALROOT\DEVICE\HARDDISKVOLUME1{tail}"),
            r"\Device\HarddiskVolume1\k\pods\9F00E0~1\volumes\KUBERN~1.IO~\a".to_owned(),
        ] {
            assert_eq!(canonical_path(&text), parse(FILE), "{text}");
        }
    }

    #[test]
    fn a_device_is_matched_whole() {
        let other = r"\Device\HarddiskVolume10\var\lib";
        assert_eq!(canonical_path(other).to_text(), other);
    }

    #[test]
    fn network_paths_become_unc() {
        for text in [
            r"\\server\share\a",
            r"\\?\UNC\server\share\a",
            r"\Device\Mup\server\share\a",
            r"\Device\Mup\DfsClient\;Z:0000000000020d40\server\share\a",
            r"\Device\Mup\;LanmanRedirector\;Z:00020d40\server\share\a",
        ] {
            assert_eq!(parse(text).to_text(), r"\\server\share\a", "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_shown_reads_back_the_same(text in r"([\\/]{1,2}|[a-cÄİß~1.?]{1,4}|Device|Mup){0,12}") {
            let path = canonical_path(&format!(r"C:\x\{text}"));
            prop_assume!(path.components().next() == Some(b"c:"));
            prop_assert_eq!(parse(&path.to_text()), path);
        }

        #[test]
        fn any_text_gives_a_windows_path(text in r"([\\/]{1,2}|\PC{1,3}|\?\?|~1|UNC|Device|Mup|;){0,12}") {
            let path = canonical_path(&text);
            prop_assert!(path.is_windows() && !path.to_text().is_empty());
        }
    }
}
