//! A blob store with S3's conditions. The readers are told of each change to it, so they miss no state.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tidegate_core::{Blob, BlobStore, Condition, Listed, Put, Result};

use crate::flaws::Flaw;
use crate::process::Process;
use crate::scenario::Mishap;
use crate::world::World;

const LAKE_RECORD: &str = "_tidegate/commit.json";

#[derive(Clone)]
pub struct Object {
    pub bytes: Bytes,
    /// Of its content, as an ETag is. Writing the same bytes again brings an old version back.
    pub version: u64,
}

impl Object {
    fn new(bytes: Bytes) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(&bytes);
        Self { bytes, version: hasher.finish() }
    }
}

pub type Objects = BTreeMap<String, Object>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Client {
    /// Or a worker of its load.
    #[default]
    Window,
    Compactor,
}

#[derive(Default)]
pub struct Bucket {
    pub objects: Objects,
    /// Who made the lake's last commit.
    pub last_committer: Client,
}

impl World {
    fn store_object(&mut self, path: &str, object: Object) {
        self.bucket.objects.insert(path.to_owned(), object);
        self.read_new_object(path);
    }

    fn put_if(&mut self, client: Client, path: &str, object: Object, condition: &Condition) -> Put {
        let present = self.bucket.objects.get(path).map(|object| object.version.to_string());
        if present.map_or(Condition::Absent, Condition::Version) != *condition {
            self.note("   refused");
            self.reach("a conditional put refused");
            let is_ignored = self.has(Flaw::BucketIgnoresConditions)
                || self.has(Flaw::CompactorCommitsUnconditionally) && client == Client::Compactor;
            if !is_ignored {
                return Put::Refused;
            }
        }
        if path == LAKE_RECORD {
            self.bucket.last_committer = client;
        }
        let version = object.version.to_string();
        self.store_object(path, object);
        Put::Stored { version }
    }

    fn copy(&mut self, client: Client, from: &str, to: &str) -> bool {
        let is_stale = self.has(Flaw::CompactorWritesTheOldRows) && client == Client::Compactor;
        let from = self.lake_reader.base_file_beside(to).filter(|_| is_stale).unwrap_or(from);
        if let Some(object) = self.bucket.objects.get(from).cloned() {
            if self.has(Flaw::BucketLosesACopy) && self.rng.u8(..8) == 0 {
                return true;
            }
            self.store_object(to, object);
        }
        self.bucket.objects.contains_key(to)
    }

    fn delete(&mut self, path: &str) {
        let is_too_eager = self.has(Flaw::CleanUpDeletesALiveFile);
        let path = self.lake_reader.base_file_beside(path).filter(|_| is_too_eager).unwrap_or(path).to_owned();
        if self.bucket.objects.remove(&path).is_some() {
            self.note(format_args!("   {path}"));
            self.miss_object(&path);
        }
    }

    fn list(&mut self, folder: &str) -> Vec<Listed> {
        let prefix = format!("{folder}/");
        let below = self.bucket.objects.range(prefix.clone()..).map_while(|(path, object)| {
            Some(Listed { name: path.strip_prefix(&prefix)?.to_owned(), bytes: object.bytes.len() as u64 })
        });
        let mut listed: Vec<_> = below.filter(|object| !object.name.contains('/')).collect();
        if self.has(Flaw::BucketListsLate) {
            listed.pop();
        }
        self.rng.shuffle(&mut listed);
        listed
    }
}

struct Connection {
    process: Process,
    client: Client,
}

pub fn connect(process: &Process, client: Client) -> Arc<dyn BlobStore> {
    Arc::new(Connection { process: process.clone(), client })
}

impl Connection {
    /// A client repeats any request whose reply is late, so the first attempt may arrive after the second.
    async fn request<T: Send + 'static>(
        &self,
        name: &'static str,
        path: &str,
        effect: impl FnOnce(&mut World, &str) -> T + Clone + Send + 'static,
    ) -> Result<T> {
        let path = path.to_owned();
        let at_path = move |world: &mut World| {
            world.note(format_args!("   {path}"));
            Ok(effect(world, &path))
        };
        self.process.repeatable_request(name, at_path).await
    }
}

#[async_trait]
impl BlobStore for Connection {
    fn address(&self) -> String {
        "s3://simulated".to_owned()
    }

    async fn get(&self, path: &str) -> Result<Option<Blob>> {
        let object = self.request("get", path, |world, path| world.bucket.objects.get(path).cloned()).await?;
        Ok(object.map(|Object { bytes, version }| Blob { bytes, version: version.to_string() }))
    }

    async fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let within = |bytes: &Bytes, offset: u64| bytes.len().min(offset as usize);
        let blob = self.get(path).await?;
        Ok(blob.map(|Blob { bytes, .. }| bytes.slice(within(&bytes, range.start)..within(&bytes, range.end))))
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.request("put", path, |world, path| world.store_object(path, Object::new(bytes))).await
    }

    async fn put_if(&self, path: &str, bytes: Bytes, condition: &Condition) -> Result<Put> {
        let (client, condition) = (self.client, condition.clone());
        let put = move |world: &mut World, path: &str| world.put_if(client, path, Object::new(bytes), &condition);
        let first = self.request("put if", path, put.clone()).await;
        if first.is_err() && self.process.world().has(Flaw::BucketHidesAFailedPut) {
            return Ok(Put::Stored { version: String::new() });
        }
        if first.is_err() || self.process.world().mishap(&[Mishap::LostReply]).is_none() {
            return first;
        }
        self.process.world().reach("a conditional put repeated after it took effect");
        self.request("put if, again", path, put).await
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool> {
        let (client, from) = (self.client, from.to_owned());
        self.request("copy to", to, move |world, to| world.copy(client, &from, to)).await
    }

    /// In two requests, because a failure may leave some of them deleted.
    async fn delete(&self, paths: &[String]) -> Result<()> {
        for half in paths.chunks(paths.len().div_ceil(2).max(1)).map(<[_]>::to_vec) {
            let delete = move |world: &mut World| {
                half.iter().for_each(|path| world.delete(path));
                Ok(())
            };
            self.process.repeatable_request("delete", delete).await?;
        }
        Ok(())
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.request("list", folder, World::list).await
    }
}
