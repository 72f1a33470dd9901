//! The kept snapshots: a file for each pod, of which the oldest are removed.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tracer_core::model::PodUid;

use crate::platform;

const DIRECTORY: &str = "snapshots";
const DRAFT: &str = "draft";
const LINK: &str = "link";
const EXTENSION: &str = ".json.gz";

/// A UID has no slash, and does not begin with a dot.
fn file_name(uid: &PodUid) -> String {
    format!("{uid}{EXTENSION}")
}

/// The gzipped snapshot of this pod, if one is kept.
pub fn read(state_dir: &Path, uid: &PodUid) -> io::Result<Option<Vec<u8>>> {
    match fs::read(state_dir.join(DIRECTORY).join(file_name(uid))) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        read => read.map(Some),
    }
}

pub struct Store {
    directory: PathBuf,
    limit: u64,
}

impl Store {
    pub fn new(state_dir: &Path, limit: u64) -> Self {
        let directory = state_dir.join(DIRECTORY);
        Self { directory, limit }
    }

    /// The pods share one file, by hard links, since one fault can make all of a node's pods stuck.
    pub fn save(
        &self,
        pods: &[PodUid],
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        platform::create_private_directory(&self.directory)?;
        let (draft, link) = (self.directory.join(DRAFT), self.directory.join(LINK));
        let remove_drafts = || [&draft, &link].map(|path| fs::remove_file(path).is_ok());
        // A daemon that was killed may have left them.
        remove_drafts();
        let saved = self.write_draft(write).and_then(|()| {
            pods.iter().try_for_each(|uid| {
                fs::hard_link(&draft, &link).or_else(|_| fs::copy(&draft, &link).map(drop))?;
                fs::rename(&link, self.directory.join(file_name(uid)))
            })
        });
        remove_drafts();
        saved.and(self.trim())
    }

    fn write_draft(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        // Only its owner can read it on Linux. On Windows it inherits the directory's ACL.
        let mut builder = tempfile::Builder::new();
        let draft = builder.prefix(DRAFT).rand_bytes(0);
        let (file, _) = draft.tempfile_in(&self.directory)?.keep()?;
        let mut out = BufWriter::new(GzEncoder::new(file, Compression::new(3)));
        write(&mut out)?;
        let file = out.into_inner()?.finish()?;
        if file.metadata()?.len() > self.limit {
            let reason = "it alone is larger than a quarter of --history-size";
            return Err(io::Error::other(reason));
        }
        file.sync_data()
    }

    fn trim(&self) -> io::Result<()> {
        // The links to one file have the same time and size.
        let mut files: BTreeMap<_, Vec<PathBuf>> = BTreeMap::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.to_string_lossy().ends_with(EXTENSION) {
                let metadata = fs::metadata(&path)?;
                let file = (metadata.modified()?, metadata.len());
                files.entry(file).or_default().push(path);
            }
        }
        let mut total = 0;
        for ((_, size), links) in files.into_iter().rev() {
            total += size;
            if total > self.limit {
                links.iter().try_for_each(fs::remove_file)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_newest_stay_within_the_limit_and_a_shared_one_counts_once() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::new(scratch.path(), 8000);
        let uid = |name: &str| PodUid::parse(name).unwrap();
        let save = |names: &[&str], hashes: u32| {
            let pods = Vec::from_iter(names.iter().map(|name| uid(name)));
            let mut noise = (0..hashes).map(|it| Sha256::digest(it.to_le_bytes()));
            store.save(&pods, |out| noise.try_for_each(|it| out.write_all(&it)))
        };
        for (age, names) in [(2, &["a"][..]), (1, &["b", "c", "d"]), (0, &["e"])] {
            save(names, 100).unwrap();
            let path = store.directory.join(file_name(&uid(names[0])));
            let file = fs::File::options().write(true).open(path).unwrap();
            let time = SystemTime::now() - Duration::from_secs(age * 60);
            file.set_modified(time).unwrap();
        }
        save(&["huge"], 1000).unwrap_err();
        let is_kept = |name| read(scratch.path(), &uid(name)).unwrap().is_some();
        let kept = ["a", "b", "c", "d", "e", "huge"].map(is_kept);
        assert_eq!(kept, [false, true, true, true, true, false]);
        assert_eq!(fs::read_dir(&store.directory).unwrap().count(), 4);
    }
}
