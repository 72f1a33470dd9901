//! `slow-disk IMAGE MOUNTPOINT SWITCH`: serves the file IMAGE at the file MOUNTPOINT over FUSE.
//! Writes are slow for as long as SWITCH exists, so a loop device on it is a slow disk.
//!
//! The layouts are those of `linux/fuse.h`.

use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail};
use rustix::mount::{MountFlags, mount};

const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const BIG_WRITES: u32 = 1 << 5;

const REQUEST_HEADER_SIZE: usize = 40;
const REPLY_HEADER_SIZE: usize = 16;
const WRITE_HEADER_SIZE: usize = 40;
const LARGEST_WRITE: u32 = 128 << 10;
const SLOW_BYTES_PER_SECOND: f64 = 200e3;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args_os().skip(1).map(PathBuf::from));
    let [image, mountpoint, switch] = &arguments[..] else {
        bail!("usage: slow-disk IMAGE MOUNTPOINT SWITCH");
    };
    let open = |path: &Path| File::options().read(true).write(true).open(path);
    let (image, mut fuse) = (open(image)?, open(Path::new("/dev/fuse"))?);
    let fd = fuse.as_raw_fd();
    let options = CString::new(format!("fd={fd},rootmode=100000,user_id=0,group_id=0"))?;
    mount("slow", mountpoint, "fuse", MountFlags::empty(), &*options)?;

    let mut buffer = vec![0; 2 * LARGEST_WRITE as usize];
    loop {
        let length = fuse.read(&mut buffer)?;
        let (header, request) = buffer[..length].split_at(REQUEST_HEADER_SIZE);
        let (error, body) = match u32::from_ne_bytes(header[4..8].try_into()?) {
            FORGET | BATCH_FORGET | INTERRUPT => continue,
            opcode => match answer(opcode, request, &image, switch)? {
                Some(body) => (0, body),
                None => (-libc::ENOSYS, Vec::new()),
            },
        };
        let length = u32::try_from(REPLY_HEADER_SIZE + body.len())?.to_ne_bytes();
        fuse.write_all(&[&length, &error.to_ne_bytes(), &header[8..16], &body].concat())?;
    }
}

fn answer(opcode: u32, request: &[u8], image: &File, switch: &Path) -> Result<Option<Vec<u8>>> {
    let bytes = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
    let offset = || request[8..16].try_into().map(u64::from_ne_bytes);
    Ok(Some(match opcode {
        INIT => bytes(&[7, 22, 0, BIG_WRITES, 0, LARGEST_WRITE]),
        GETATTR => {
            let mut words = [0; 26];
            [words[19], words[20]] = [libc::S_IFREG | 0o600, 1]; // mode, links
            let mut attributes = bytes(&words);
            attributes[..8].copy_from_slice(&3600_u64.to_ne_bytes()); // seconds of validity
            attributes[24..32].copy_from_slice(&image.metadata()?.len().to_ne_bytes());
            attributes
        }
        OPEN => bytes(&[0; 4]),
        READ => {
            let mut data = vec![0; u32::from_ne_bytes(request[16..20].try_into()?) as usize];
            let length = image.read_at(&mut data, offset()?)?;
            data.truncate(length);
            data
        }
        WRITE => {
            let data = &request[WRITE_HEADER_SIZE..];
            image.write_all_at(data, offset()?)?;
            if switch.exists() {
                let seconds = data.len() as f64 / SLOW_BYTES_PER_SECOND;
                thread::sleep(Duration::from_secs_f64(seconds));
            }
            bytes(&[data.len().try_into()?, 0])
        }
        RELEASE | FSYNC | FLUSH => Vec::new(),
        _ => return Ok(None),
    }))
}
