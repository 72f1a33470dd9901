//! Walking from a dentry towards the root: first to find where it is, then to name it.

use crate::abi::{Field, ROOT_COUNT, Roots};
use crate::kernel::{self, Address, DIRECTORY, Path};
use crate::scratch::{AGAIN, STOP, repeat, scratch};

/// Its section is a map of its own, and unlike a declared map takes no look-up.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss.roots")]
// SAFETY: it has only integers.
static mut ROOTS: Roots = unsafe { core::mem::zeroed() };

#[inline(always)]
pub fn roots() -> &'static mut Roots {
    let roots = &raw mut ROOTS;
    // SAFETY: only the loader's thread writes it, and no caller keeps it over a call that reads it.
    unsafe { &mut *roots }
}

/// A bind mount of a directory this close to a root is a view of that root, as a
/// node agent has. One level further down are the volumes, and a bind of a volume
/// is a container's own business.
const VIEW_DEPTH: u32 = 3;

/// Each step more costs the verifier time at every load.
const SHORT_WAY: u32 = 32;

#[repr(C)]
pub struct Walk {
    start: Path,
    at: Path,
    /// Where the walk leaves its mount; null when it follows the file system.
    mount_root: Address,
    /// The root that was reached, from 1, or 0.
    pub root: u32,
}

enum Step {
    /// Went from this dentry to its parent.
    Left(Address),
    CrossedMount,
    End,
}

impl Walk {
    #[inline(always)]
    fn rewind(&mut self) {
        self.at = self.start;
        self.mount_root = self.start.mount.follow(Field::MountRoot);
    }

    #[inline(always)]
    fn step(&mut self, parent: Address) -> Step {
        let Path { mount, dentry } = self.at;
        if dentry == self.mount_root {
            if parent == dentry || is_view_of_root(dentry.0) == 0 {
                let [below, point] = mount.follow_both::<2>(Field::MountParent, Field::MountPoint);
                if below == mount || below.is_null() {
                    return Step::End;
                }
                self.at = Path {
                    mount: below,
                    dentry: point,
                };
                self.mount_root = below.follow(Field::MountRoot);
                return Step::CrossedMount;
            }
            self.mount_root = Address::NULL;
        }
        if parent == dentry || parent.is_null() {
            return Step::End;
        }
        self.at.dentry = parent;
        Step::Left(dentry)
    }
}

#[inline(always)]
fn parent_and_inode(dentry: Address) -> [Address; 2] {
    dentry.follow_both::<4>(Field::DentryParent, Field::DentryInode)
}

#[inline(always)]
fn root_number(inode: Address) -> u32 {
    for index in 0..ROOT_COUNT {
        if roots().inodes[index] == inode.0 && !inode.is_null() {
            return index as u32 + 1;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_view_of_root(mount_root: u64) -> u32 {
    let [mut dentry, bound] = parent_and_inode(Address(mount_root));
    for _ in 0..VIEW_DEPTH {
        let [parent, inode] = parent_and_inode(dentry);
        if root_number(inode) != 0 {
            // A bound file, such as `etc-hosts`, is again the container's own.
            return (kernel::file_type(bound) == DIRECTORY).into();
        }
        dentry = parent;
    }
    0
}

/// [`locate`] for a file with a short way, on the stack. It is sure only when it says no.
///
/// Every open on the node comes here. So it calls no function, as a return from one is costly
/// where that is mitigated, and reads no dentry on a file system that has no root.
#[inline(always)]
pub fn may_reach_a_root(file: Address) -> bool {
    let mut mount = Path::mount_of_file(file);
    // Where the address of the first dentry on this mount is kept.
    let mut link = file.member(Field::FilePath).member(Field::PathDentry);
    let mut steps = 0..SHORT_WAY;
    while steps.next().is_some() {
        if is_among(mount.follow(Field::MountSuper), &roots().superblocks) {
            let (mut dentry, mount_root) = (Address(link.load()), mount.follow(Field::MountRoot));
            loop {
                let [parent, inode] = parent_and_inode(dentry);
                if is_among(inode, &roots().inodes) {
                    return true;
                }
                if parent == dentry {
                    break;
                }
                if dentry == mount_root {
                    core::hint::cold_path();
                    if is_view_of_root(mount_root.0) != 0 {
                        return true;
                    }
                    break;
                }
                if steps.next().is_none() {
                    return true;
                }
                dentry = parent;
            }
        }
        let below = mount.follow(Field::MountParent);
        if below == mount {
            return false;
        }
        (mount, link) = (below, mount.member(Field::MountPoint));
    }
    true
}

#[inline(always)]
fn is_among(address: Address, known: &[u64; ROOT_COUNT]) -> bool {
    let [a, b, c, d] = known;
    [a, b, c, d].into_iter().any(|own| *own == address.0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn locate_step(slot: u32) -> u32 {
    let scratch = scratch!(slot);
    let walk = &mut scratch.walk;
    let [parent, inode] = parent_and_inode(walk.at.dentry);
    walk.root = root_number(inode);
    if walk.root != 0 {
        return STOP;
    }
    match walk.step(parent) {
        Step::Left(_) => scratch.names.count += 1,
        Step::CrossedMount => {}
        Step::End => return STOP,
    }
    AGAIN
}
repeat!(locate_steps = 64 * locate_step);

/// Walks up until a traced root or the top of the namespace. Returns [`AGAIN`] if that is
/// too far away.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn locate(slot: u32, mount: u64, dentry: u64) -> u32 {
    let scratch = scratch!(slot);
    scratch.names.count = 0;
    let walk = &mut scratch.walk;
    walk.start = Path {
        mount: Address(mount),
        dentry: Address(dentry),
    };
    walk.root = 0;
    walk.rewind();
    for _ in 0..64 {
        if locate_steps(slot) == STOP {
            return STOP;
        }
    }
    AGAIN
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn name_step(slot: u32) -> u32 {
    let scratch = scratch!(slot);
    if scratch.names.count == 0 {
        return STOP;
    }
    let parent = scratch.walk.at.dentry.follow(Field::DentryParent);
    let dentry = match scratch.walk.step(parent) {
        Step::Left(dentry) => dentry,
        Step::CrossedMount => return AGAIN,
        Step::End => return STOP,
    };
    scratch.push_next_name(dentry);
    AGAIN
}
repeat!(name_steps = 64 * name_step);

/// Appends the names on the way that [`locate`] last went.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn push_names(slot: u32) -> u32 {
    let scratch = scratch!(slot);
    scratch.begin_names(0);
    scratch.walk.rewind();
    for _ in 0..64 {
        if name_steps(slot) == STOP {
            return STOP;
        }
    }
    AGAIN
}
