//! The iterators, linked by aya-obj and loaded without the rest of aya.
//!
//! aya finds an iterator's target only in BTF that it has parsed, tries out the kernel's features,
//! and creates the tracer's maps too. That would be a third of a cold `why`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::{Map, MapData, MapError};
use aya_obj::btf::BtfFeatures;

use super::{Kernel, LoadError, missing, sys};
use crate::abi::ScanSlot;

/// The file systems that one scan can watch for mounts that are in no table.
pub const MAX_DEVICES: usize = 16_384;

/// The maps that the iterators use, with their entries.
const MAPS: [(&str, u32); 4] = [
    ("SCRATCH", ScanSlot::Mappings as u32 + 1),
    ("MOUNT_FILTER", 1),
    ("DEVICES", MAX_DEVICES as u32),
    ("LOOP_DIRECTORIES", 1024),
];

/// What Linux 5.10 has: functions, global ones too, and data sections.
const BTF_FEATURES: BtfFeatures =
    BtfFeatures::new(true, true, true, false, false, false, false, false);
/// The most that Linux 5.10 takes.
const LOG_BYTES: usize = (u32::MAX >> 8) as usize;

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    /// The kernel function that stands for what it iterates over.
    pub target: &'static str,
}

pub struct ScanObject {
    kernel: &'static Kernel,
    object: aya_obj::Object,
    btf: OwnedFd,
    maps: HashMap<&'static str, MapData>,
}

/// A loaded program.
pub struct IteratorLink(OwnedFd);

fn unlinked(error: impl std::error::Error + 'static) -> LoadError {
    LoadError::during("link its iterators", error)
}

impl ScanObject {
    pub(super) fn new(kernel: &'static Kernel, bytes: &[u8]) -> Result<Self, LoadError> {
        let mut object = aya_obj::Object::parse(bytes).map_err(unlinked)?;
        let btf = object.fixup_and_sanitize_btf(&BTF_FEATURES);
        let btf = btf.map_err(unlinked)?.ok_or_else(|| missing("BTF"))?;
        let btf = sys::load_btf(&btf.to_bytes())
            .map_err(|error| LoadError::during("load its BTF", error))?;

        let definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, entries) in MAPS {
            let mut definition = definitions.get(name).ok_or_else(|| missing(name))?.clone();
            definition.set_max_entries(entries);
            let map = MapData::create(definition, name, None)
                .map_err(|error| LoadError::during("create its BPF maps", error))?;
            maps.insert(name, map);
        }
        // Only the tracer's code refers to the others, and none of that is loaded from here.
        let descriptors = definitions.iter().map(|(name, definition)| {
            let created = maps.get(name.as_str());
            let fd = created.map_or(-1, |map| map.fd().as_fd().as_raw_fd());
            (name.as_str(), fd, definition)
        });
        let code = HashSet::from_iter(object.functions.keys().map(|(section, _)| *section));
        object.programs.retain(|name, _| name.starts_with("scan_"));
        object.relocate_maps(descriptors, &code).map_err(unlinked)?;
        object.relocate_calls(&code).map_err(unlinked)?;
        Ok(Self {
            kernel,
            object,
            btf,
            maps,
        })
    }

    /// `kind` is the variant of [`Map`] that it is.
    pub fn map<M: TryFrom<Map, Error = MapError>>(
        &self,
        name: &str,
        kind: fn(MapData) -> Map,
    ) -> Result<M, LoadError> {
        let unusable = |error| LoadError::during(format!("use the map {name}"), error);
        let fd = self.maps.get(name).ok_or_else(|| missing(name))?.fd();
        let fd = fd.as_fd().try_clone_to_owned().map_err(MapError::from);
        let map = fd.and_then(MapData::from_fd);
        map.and_then(|map| kind(map).try_into()).map_err(unusable)
    }

    pub fn load(&self, Program { name, target }: Program) -> Result<IteratorLink, LoadError> {
        let key = self.object.programs.get(name).map(|it| it.function_key());
        let function = key.and_then(|key| self.object.functions.get(&key));
        let function = function.ok_or_else(|| missing(name))?;
        let id = self.kernel.function_id(target);
        let target = id.ok_or(LoadError::Layout(target))?;
        let program =
            sys::load_iterator(function, self.btf.as_fd(), target, None).or_else(|_| {
                let mut log = vec![0; LOG_BYTES];
                sys::load_iterator(function, self.btf.as_fd(), target, Some(&mut log)).map_err(
                    |error| {
                        let text = log.split(|byte| *byte == 0).next().unwrap_or_default();
                        LoadError::of_refusal(name, error, &String::from_utf8_lossy(text))
                    },
                )
            })?;
        let link = sys::link_iterator(program.as_fd());
        link.map(IteratorLink)
            .map_err(|error| LoadError::during(format!("attach {name}"), error))
    }
}

impl IteratorLink {
    /// The program runs as the file is read.
    pub fn open(&self) -> std::io::Result<File> {
        sys::open_iterator(self.0.as_fd())
    }
}
