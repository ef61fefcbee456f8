//! Blobs in a local folder. Each write goes to a temporary file that is synced and then renamed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use tidegate_core::stored::{digest, unique_id};
use tidegate_core::{Blob, BlobStore, Condition, Error, ErrorKind, Listed, Put, Result, fault};

use crate::blocking;

const LOCK_PATH: &str = "_tidegate/lock";
const TEMPORARY_FOLDER: &str = "_tidegate/staging";

fn failed(verb: &str, path: &Path, cause: &io::Error) -> Error {
    use ErrorKind::{Stop, Transient};
    let (kind, remedy) = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            (Transient, "The disk is full. Nothing is lost; free some space and run again")
        }
        io::ErrorKind::WouldBlock => (Transient, "A stopped tidegate process holds the lake's lock; end it"),
        _ => (Stop, "Nothing is lost; check the path and its permissions"),
    };
    let path = path.display();
    fault!("folder.failed", kind, "cannot {verb} {path}: {cause}", "{remedy}")
}

/// Each operation takes a thread, and each thread keeps a stack and a cache of freed memory.
static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(12);

pub struct Folder {
    root: PathBuf,
}

impl Folder {
    /// Creates nothing until the first write.
    pub fn new(root: &Path) -> Self {
        Self { root: std::path::absolute(root).unwrap_or_else(|_| root.to_owned()).components().collect() }
    }

    /// Runs `work` with the root and the full path.
    async fn at<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: &str,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (root, path) = (self.root.clone(), self.root.join(path));
        let _turn = TURNS.acquire().await;
        blocking(move || work(&root, &path).map_err(|cause| failed(verb, &path, &cause))).await
    }
}

#[async_trait]
impl BlobStore for Folder {
    fn address(&self) -> String {
        self.root.display().to_string()
    }

    async fn get(&self, path: &str) -> Result<Option<Blob>> {
        let bytes = self.at("read", path, |_, path| unless_missing(fs::read(path))).await?;
        Ok(bytes.map(|bytes| Blob { version: version_of(&bytes), bytes: bytes.into() }))
    }

    async fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.at("read", path, move |_, path| {
            let Some(mut file) = unless_missing(File::open(path))? else { return Ok(None) };
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(Some(bytes.into()))
        })
        .await
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.at("write", path, move |root, path| rename_durably(&Temporary::write(root, &bytes)?.0, path)).await
    }

    /// The lock covers only the comparison and the rename, so a frozen process is all but certain not to hold it.
    async fn put_if(&self, path: &str, bytes: Bytes, condition: &Condition) -> Result<Put> {
        let condition = condition.clone();
        self.at("write", path, move |root, path| {
            let temporary = Temporary::write(root, &bytes)?;
            create_folder(parent(path))?;
            let lock = lock(root)?;
            let current = unless_missing(fs::read(path))?;
            if current.map_or(Condition::Absent, |bytes| Condition::Version(version_of(&bytes))) != condition {
                return Ok(Put::Refused);
            }
            fs::rename(&temporary.0, path)?;
            drop(lock);
            sync_folder(parent(path))?;
            Ok(Put::Stored { version: version_of(&bytes) })
        })
        .await
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool> {
        let from = self.root.join(from);
        self.at("write", to, move |_, to| match unless_missing(rename_durably(&from, to))? {
            Some(()) => Ok(true),
            // Whoever moved it may have died before syncing.
            None => sync_folder(parent(to)).and_then(|()| to.try_exists()),
        })
        .await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        let paths = paths.to_vec();
        self.at("delete files in", "", move |root, _| {
            paths.iter().try_for_each(|path| unless_missing(fs::remove_file(root.join(path))).map(drop))
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.at("list", folder, |_, folder| {
            let mut files = Vec::new();
            for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let file = unless_missing(entry.metadata())?.filter(fs::Metadata::is_file);
                files.extend(file.map(|file| Listed { name, bytes: file.len() }));
            }
            Ok(files)
        })
        .await
    }
}

/// Only small documents are replaced conditionally, and hashing data files would be wasted.
fn version_of(bytes: &[u8]) -> String {
    if bytes.starts_with(b"PAR1") { String::new() } else { digest(bytes) }
}

/// Removed when dropped, unless it has been renamed.
struct Temporary(PathBuf);

impl Temporary {
    fn write(root: &Path, bytes: &[u8]) -> io::Result<Self> {
        let folder = root.join(TEMPORARY_FOLDER);
        create_folder(&folder)?;
        let temporary = Self(folder.join(format!("{}-{}.tmp", chrono::Utc::now().timestamp(), unique_id())));
        let mut file = File::create_new(&temporary.0)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        Ok(temporary)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.0));
    }
}

fn lock(root: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(root.join(LOCK_PATH))?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if started.elapsed() < Duration::from_secs(5) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    create_folder(parent(to))?;
    fs::rename(from, to)?;
    sync_folder(parent(to))
}

/// A new folder survives a power cut only if its parent is synced.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(parent(folder))?;
    fs::create_dir_all(folder)?;
    sync_folder(parent(folder))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
