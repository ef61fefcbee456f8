//! The registry in a DynamoDB table. Every read is consistent.

use std::collections::HashMap;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::http::HttpResponse;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::builders::PutBuilder;
use aws_sdk_dynamodb::types::{AttributeValue, Put, TransactWriteItem};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tidegate_aws::{AwsError, Failure};
use tidegate_core::{Error, Result};

use super::{AUDIT_PREFIX, CURRENT, Item, Store};
use crate::{AccessError, Tags};

const CONDITION_FAILED: &str = "ConditionalCheckFailedException";
const NO_SUCH_TABLE: &str = "ResourceNotFoundException";
const IS_NEW: &str = "attribute_not_exists(resource_id)";

/// Is given the names of the partition key and the sort key.
pub type CreateTable = Box<dyn Fn([&'static str; 2]) -> BoxFuture<'static, Result<()>> + Send + Sync>;

type Attributes = HashMap<String, AttributeValue>;

pub struct DynamoDb {
    client: Client,
    table: String,
    create: CreateTable,
}

fn attribute(value: &Value) -> AttributeValue {
    match value {
        Value::Null => AttributeValue::Null(true),
        Value::Bool(flag) => AttributeValue::Bool(*flag),
        Value::Number(number) => AttributeValue::N(number.to_string()),
        Value::String(text) => AttributeValue::S(text.clone()),
        Value::Array(values) => AttributeValue::L(values.iter().map(attribute).collect()),
        Value::Object(_) => AttributeValue::M(attributes(value).unwrap_or_default()),
    }
}

fn attributes(item: &Item) -> Option<Attributes> {
    Some(item.as_object()?.iter().map(|(name, value)| (name.clone(), attribute(value))).collect())
}

fn value(attribute: &AttributeValue) -> Value {
    match attribute {
        AttributeValue::Bool(flag) => json!(flag),
        AttributeValue::N(number) => serde_json::from_str(number).unwrap_or_default(),
        AttributeValue::S(text) => json!(text),
        AttributeValue::L(values) => values.iter().map(value).collect(),
        AttributeValue::M(members) => item(members),
        _ => Value::Null,
    }
}

fn item(attributes: &Attributes) -> Item {
    attributes.iter().map(|(name, attribute)| (name.clone(), value(attribute))).collect()
}

fn key(resource: &str, entry: &str) -> Option<Attributes> {
    attributes(&json!({ "resource_id": resource, "entry": entry }))
}

fn has_lost_a_race(error: &SdkError<TransactWriteItemsError, HttpResponse>) -> bool {
    let Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) = error.as_service_error() else {
        return false;
    };
    let mut codes = cancelled.cancellation_reasons().iter().filter_map(|reason| reason.code());
    codes.any(|code| code == "ConditionalCheckFailed" || code == "TransactionConflict")
}

impl DynamoDb {
    pub fn new(config: &SdkConfig, table: &str, create: CreateTable) -> Self {
        Self { client: Client::new(config), table: table.to_owned(), create }
    }

    fn failed(&self, action: &'static str, error: &impl Failure) -> Error {
        match error.is_about_keys() {
            true => AccessError::NotARegistry(self.address()).into(),
            false => AwsError::of(action, self.address(), error).into(),
        }
    }

    fn found(&self, action: &'static str, answer: Result<Vec<Attributes>, impl Failure>) -> Result<Vec<Item>> {
        match answer {
            Ok(found) => Ok(found.iter().map(item).collect()),
            Err(error) if error.code() == Some(NO_SUCH_TABLE) => Ok(Vec::new()),
            Err(error) => Err(self.failed(action, &error)),
        }
    }

    fn put(&self, item: &Item) -> PutBuilder {
        Put::builder().table_name(&self.table).set_item(attributes(item)).condition_expression(IS_NEW)
    }
}

#[async_trait]
impl Store for DynamoDb {
    fn address(&self) -> String {
        format!("dynamodb://{}", self.table)
    }

    async fn item(&self, resource: &str, entry: &str) -> Result<Option<Item>> {
        let request = self.client.get_item().table_name(&self.table).set_key(key(resource, entry));
        let answer = request.consistent_read(true).send().await.map(|answer| answer.item.into_iter().collect());
        Ok(self.found("dynamodb:GetItem", answer)?.pop())
    }

    async fn current_items(&self) -> Result<Vec<Item>> {
        let scan = self.client.scan().table_name(&self.table).consistent_read(true);
        // Any item without our keys comes along, so that another kind of table is not taken for an empty registry.
        let scan = scan
            .filter_expression("#entry = :current OR attribute_not_exists(#entry)")
            .expression_attribute_names("#entry", "entry")
            .expression_attribute_values(":current", attribute(&json!(CURRENT)));
        let items = self.found("dynamodb:Scan", scan.into_paginator().items().send().try_collect().await)?;
        let is_ours = items.iter().all(|item| item["entry"] == CURRENT);
        if is_ours { Ok(items) } else { Err(AccessError::NotARegistry(self.address()).into()) }
    }

    async fn audit_items(&self, resource: &str) -> Result<Vec<Item>> {
        let query = self.client.query().table_name(&self.table).consistent_read(true);
        let query = query
            .key_condition_expression("resource_id = :resource AND begins_with(#entry, :audit)")
            .expression_attribute_names("#entry", "entry")
            .set_expression_attribute_values(attributes(&json!({ ":resource": resource, ":audit": AUDIT_PREFIX })));
        self.found("dynamodb:Query", query.into_paginator().items().send().try_collect().await)
    }

    async fn insert(&self, audit: &Item) -> Result<()> {
        let request = self.client.put_item().table_name(&self.table).set_item(attributes(audit));
        match request.condition_expression(IS_NEW).send().await {
            Err(error) if error.code() != Some(CONDITION_FAILED) => Err(self.failed("dynamodb:PutItem", &error)),
            _ => Ok(()),
        }
    }

    async fn swap(&self, current: &Item, replaces: Option<u64>, audit: &Item) -> Result<bool> {
        let mut replacement = self.put(current);
        if let Some(version) = replaces {
            replacement = replacement
                .condition_expression("version = :version")
                .expression_attribute_values(":version", attribute(&json!(version)));
        }
        let writes = [replacement, self.put(audit)]
            .map(|put| TransactWriteItem::builder().put(put.build().expect("all fields are set")).build());
        let request = self.client.transact_write_items().set_transact_items(Some(writes.to_vec()));
        let mut answer = request.clone().send().await;
        if answer.as_ref().is_err_and(|error| error.code() == Some(NO_SUCH_TABLE)) {
            (self.create)(["resource_id", "entry"]).await?;
            answer = request.send().await;
        }
        match answer {
            Ok(_) => Ok(true),
            Err(error) if has_lost_a_race(&error) => Ok(false),
            Err(error) => Err(self.failed("dynamodb:PutItem", &error)),
        }
    }

    async fn set_resolved_tags(&self, resource: &str, version: u64, tags: &Tags) -> Result<()> {
        let update = self.client.update_item().table_name(&self.table).set_key(key(resource, CURRENT));
        let update = update
            .update_expression("SET resolved_tags = :tags")
            .condition_expression("version = :version")
            .set_expression_attribute_values(attributes(&json!({ ":tags": tags, ":version": version })));
        match update.send().await {
            Err(error) if !matches!(error.code(), Some(CONDITION_FAILED | "TransactionConflictException")) => {
                Err(self.failed("dynamodb:UpdateItem", &error))
            }
            _ => Ok(()),
        }
    }
}
