//! A unix socket and a directory that only their owner can open.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

pub type LocalStream = UnixStream;

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// It fails if `path` exists, also as a link.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}

/// Dropping it removes the socket.
pub struct LocalListener {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl LocalListener {
    pub async fn bind(path: &Path) -> io::Result<Self> {
        let whole = std::path::absolute(path)?;
        whole.parent().map_or(Ok(()), create_private_directory)?;
        remove_if_stale(path).await?;
        let socket = UnixSocket::new_stream()?;
        // The file gets the socket's mode, so it is never open to others.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        socket.bind(path)?;
        Ok(Self {
            listener: socket.listen(256)?,
            inode: fs::symlink_metadata(path)?.ino(),
            path: whole,
        })
    }

    pub async fn accept(&mut self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if is_trusted(&stream) {
                return Ok(stream);
            }
        }
    }
}

impl Drop for LocalListener {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Whether the other end is root, or the user that podhold runs as.
fn is_trusted(stream: &UnixStream) -> bool {
    let own = rustix::process::geteuid().as_raw();
    stream
        .peer_cred()
        .is_ok_and(|peer| peer.uid() == 0 || peer.uid() == own)
}

async fn remove_if_stale(path: &Path) -> io::Result<()> {
    let Ok(file) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if !file.file_type().is_socket() {
        return Err(io::Error::other("something that is not a socket is there"));
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::other(
            "another daemon is already listening there",
        )),
    }
}

/// A verdict holds commands that root will paste, so no other user's socket will do.
pub async fn connect_to_daemon(path: &Path) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(path).await?;
    if is_trusted(&stream) {
        Ok(stream)
    } else {
        Err(io::Error::other("the socket is another user's"))
    }
}

/// Whether podhold's loopback is the node's. In doubt, it is.
pub fn shares_network() -> bool {
    let namespace = |process| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    namespace("self")
        .zip(namespace("1"))
        .is_none_or(|(own, of_init)| own == of_init)
}
