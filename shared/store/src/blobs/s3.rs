//! Blobs under a prefix of an S3 bucket. Files are small enough for single requests, so no multipart upload can linger.

use std::ops::Range;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::delete_objects::DeleteObjectsOutput;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tidegate_aws::{Aws, AwsError, Failure, is_transient_code};
use tidegate_core::{Blob, BlobStore, Condition, Error, Listed, Put, Result, retry, with_causes};

const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub struct S3 {
    client: Client,
    bucket: String,
    /// Empty, or ends with a slash.
    prefix: String,
}

impl S3 {
    pub fn new(aws: &Aws, bucket: &str, prefix: &str) -> Self {
        // Stand-ins for S3 seldom have a DNS name for each bucket.
        let is_stand_in =
            aws.sdk_config().endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let config = aws_sdk_s3::config::Builder::from(aws.sdk_config()).force_path_style(is_stand_in).build();
        Self { client: Client::from_conf(config), bucket: bucket.to_owned(), prefix: super::key_prefix(prefix) }
    }

    fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    fn url(&self, path: &str) -> String {
        format!("s3://{}/{}", self.bucket, self.key(path))
    }

    async fn read(&self, path: &str, range: Option<String>) -> Result<Option<Blob>> {
        match self.client.get_object().bucket(&self.bucket).key(self.key(path)).set_range(range).send().await {
            Ok(object) => {
                let body =
                    object.body.collect().await.map_err(|cause| self.unavailable("s3:GetObject", path, &cause))?;
                Ok(Some(Blob { bytes: body.into_bytes(), version: object.e_tag.unwrap_or_default() }))
            }
            Err(error) if error.has_code("NoSuchKey") => Ok(None),
            Err(error) if error.status() == Some(416) => Ok(Some(Blob { bytes: Bytes::new(), version: String::new() })),
            Err(error) => Err(self.failed("s3:GetObject", path, &error)),
        }
    }

    fn failed(&self, action: &'static str, path: &str, error: &impl Failure) -> Error {
        AwsError::of(action, self.url(path), error).into()
    }

    fn unavailable(&self, action: &'static str, path: &str, cause: &dyn std::error::Error) -> Error {
        AwsError::Unavailable { action, object: self.url(path), cause: with_causes(cause) }.into()
    }
}

#[async_trait]
impl BlobStore for S3 {
    fn address(&self) -> String {
        self.url("").trim_end_matches('/').to_owned()
    }

    async fn get(&self, path: &str) -> Result<Option<Blob>> {
        self.read(path, None).await
    }

    async fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let range = format!("bytes={}-{}", range.start, range.end.saturating_sub(1));
        Ok(self.read(path, Some(range)).await?.map(|blob| blob.bytes))
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        let request = self.client.put_object().bucket(&self.bucket).key(self.key(path)).body(bytes.into());
        request.send().await.map(drop).map_err(|error| self.failed("s3:PutObject", path, &error))
    }

    async fn put_if(&self, path: &str, bytes: Bytes, condition: &Condition) -> Result<Put> {
        let put = || {
            let request = self.client.put_object().bucket(&self.bucket).key(self.key(path)).body(bytes.clone().into());
            match condition {
                Condition::Absent => request.if_none_match("*").send(),
                Condition::Version(version) => request.if_match(version).send(),
            }
        };
        let is_unsettled =
            |outcome: &Result<_, SdkError<_>>| outcome.as_ref().is_err_and(|error| error.status() == Some(409));
        match retry::UNSETTLED_WRITE.repeat_while(is_unsettled, put).await {
            Ok(stored) => Ok(Put::Stored { version: stored.e_tag.unwrap_or_default() }),
            Err(error) if error.status() == Some(412) || error.has_code("NoSuchKey") => Ok(Put::Refused),
            Err(error) => Err(self.failed("s3:PutObject", path, &error)),
        }
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool> {
        let source = format!("{}/{}", self.bucket, utf8_percent_encode(&self.key(from), ESCAPED_IN_KEYS));
        match self.client.copy_object().bucket(&self.bucket).key(self.key(to)).copy_source(source).send().await {
            Ok(_) => return Ok(true),
            Err(error) if error.has_code("NoSuchKey") => {}
            Err(error) => return Err(self.failed("s3:PutObject", to, &error)),
        }
        match self.client.head_object().bucket(&self.bucket).key(self.key(to)).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.status() == Some(404) => Ok(false),
            Err(error) => Err(self.failed("s3:GetObject", to, &error)),
        }
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        const ACTION: &str = "s3:DeleteObject";
        for paths in paths.chunks(1000) {
            let objects = paths
                .iter()
                .map(|path| ObjectIdentifier::builder().key(self.key(path)).build())
                .collect::<Result<_, _>>();
            let delete = objects.and_then(|objects| Delete::builder().set_objects(Some(objects)).quiet(true).build());
            let delete = delete.map_err(|cause| self.unavailable(ACTION, &paths[0], &cause))?;
            let request = self.client.delete_objects().bucket(&self.bucket).delete(delete);
            let is_worth_repeating = |answer: &Result<DeleteObjectsOutput, _>| {
                answer
                    .iter()
                    .flat_map(|answer| answer.errors())
                    .any(|error| error.code().is_some_and(is_transient_code))
            };
            let answer = retry::THROTTLED.repeat_while(is_worth_repeating, || request.clone().send()).await;
            let answer = answer.map_err(|error| self.failed(ACTION, &paths[0], &error))?;
            if let Some(refusal) = answer.errors.into_iter().flatten().next() {
                let object = format!("s3://{}/{}", self.bucket, refusal.key.unwrap_or_default());
                let (code, message) = (refusal.code.unwrap_or_default(), refusal.message.unwrap_or_default());
                return Err(AwsError::of_item(ACTION, object, code, message).into());
            }
        }
        Ok(())
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let prefix = self.key(&format!("{folder}/"));
        let pages = self.client.list_objects_v2().bucket(&self.bucket).prefix(&prefix).delimiter("/").into_paginator();
        let pages = pages.send().try_collect().await.map_err(|error| self.failed("s3:ListBucket", folder, &error))?;
        let listed = pages.iter().flat_map(|page| page.contents()).filter_map(|object| {
            Some(Listed { name: object.key()?.strip_prefix(&prefix)?.to_owned(), bytes: object.size()? as u64 })
        });
        Ok(listed.collect())
    }
}
