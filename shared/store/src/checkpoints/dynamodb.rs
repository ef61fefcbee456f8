//! Checkpoints in a DynamoDB table that many pipelines may share: one item for each, and one for each of its tables.
//!
//! The SDK repeats a write whose reply was lost, so each condition also holds after its own write has taken effect.

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::http::HttpResponse;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::operation::update_item::builders::UpdateItemFluentBuilder;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, ConditionCheck, Delete, KeySchemaElement, KeyType, Put,
    ReturnValue, ScalarAttributeType, TableStatus, TransactWriteItem,
};
use chrono::{DateTime, Utc};
use tidegate_aws::{Aws, AwsError, Failure, is_transient_code};
use tidegate_core::{CheckpointStore, Error, Lease, LeaseLost, Result, Save, StoredCheckpoint, retry};

use super::table_item::{self, Item};

const CHECKPOINT_ITEM: &str = "checkpoint";
const TABLE_PREFIX: &str = "table#";
const CONDITION_FAILED: &str = "ConditionalCheckFailedException";
const NO_SUCH_TABLE: &str = "ResourceNotFoundException";
/// A transaction holds 100 items and 4 MB; one item is the check of the epoch.
const TRANSACTION_ITEMS: usize = 99;
const TRANSACTION_BYTES: usize = 3 << 20;

pub struct DynamoDb {
    client: Client,
    table: String,
}

fn text(value: &str) -> AttributeValue {
    AttributeValue::S(value.to_owned())
}

fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn key(pipeline: &str, item: &str) -> Option<Item> {
    Some(Item::from([("pipeline".to_owned(), text(pipeline)), ("item".to_owned(), text(item))]))
}

impl DynamoDb {
    pub fn new(aws: &Aws, table: &str) -> Self {
        Self { client: Client::new(aws.sdk_config()), table: table.to_owned() }
    }

    fn failed(&self, action: &'static str, error: &impl Failure) -> Error {
        match error.is_about_keys() {
            true => self.not_ours(),
            false => AwsError::of(action, self.address(), error).into(),
        }
    }

    fn not_ours(&self) -> Error {
        AwsError::NotACheckpointTable { object: self.address() }.into()
    }

    fn stored(&self, item: &Item) -> Result<StoredCheckpoint> {
        let read = |name: &str| item.get(name)?.as_n().ok()?.parse::<i64>().ok();
        let leased_until = read("leased_until").filter(|&until| until > 0).and_then(DateTime::from_timestamp_millis);
        Ok(StoredCheckpoint {
            epoch: read("epoch").ok_or_else(|| self.not_ours())? as u64,
            leased_until,
            document: table_item::body(item),
            requests: item.get("requests").and_then(|value| value.as_s().ok()).cloned(),
        })
    }

    /// From the item as it was before `holder` took the lease.
    fn after_acquiring(&self, mut old: Item, holder: &str) -> Result<StoredCheckpoint> {
        old.entry("epoch".to_owned()).or_insert(number(0));
        let stored = self.stored(&old)?;
        let leased_until = stored.leased_until.filter(|_| old.get("holder") != Some(&text(holder)));
        Ok(StoredCheckpoint { epoch: stored.epoch + 1, leased_until, ..stored })
    }

    fn update(&self, pipeline: &str) -> UpdateItemFluentBuilder {
        self.client.update_item().table_name(&self.table).set_key(key(pipeline, CHECKPOINT_ITEM))
    }

    async fn update_under(&self, lease: &Lease, update: UpdateItemFluentBuilder) -> Result<()> {
        let update = update.expression_attribute_values(":epoch", number(lease.epoch));
        // A write to an item fails while a transaction is checking it.
        let conflicts = |outcome: &Result<_, SdkError<_>>| {
            outcome.as_ref().is_err_and(|error| error.has_code("TransactionConflictException"))
        };
        match retry::THROTTLED.repeat_while(conflicts, || update.clone().send()).await {
            Ok(_) => Ok(()),
            Err(error) if error.has_code(CONDITION_FAILED) => Err(LeaseLost(lease.pipeline.clone()).into()),
            Err(error) => Err(self.failed("dynamodb:UpdateItem", &error)),
        }
    }

    /// Creates it with these string keys, unless it exists, and waits until it can be used.
    pub async fn create_table(&self, [partition_key, sort_key]: [&str; 2]) -> Result<()> {
        let mut request = self.client.create_table().table_name(&self.table).billing_mode(BillingMode::PayPerRequest);
        for (name, role) in [(partition_key, KeyType::Hash), (sort_key, KeyType::Range)] {
            let definition =
                AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S).build();
            let element = KeySchemaElement::builder().attribute_name(name).key_type(role).build();
            request = request
                .attribute_definitions(definition.expect("all fields are set"))
                .key_schema(element.expect("all fields are set"));
        }
        match request.send().await {
            Ok(_) => tracing::info!("created {}", self.address()),
            Err(error) if error.has_code("ResourceInUseException") => {}
            Err(error) => return Err(self.failed("dynamodb:CreateTable", &error)),
        }
        let mut backoff = retry::CREATION.start();
        while !backoff.is_spent() {
            match self.client.describe_table().table_name(&self.table).send().await {
                Ok(answer) if answer.table().and_then(|table| table.table_status()) == Some(&TableStatus::Active) => {
                    break;
                }
                Err(error) if !error.has_code(NO_SUCH_TABLE) => {
                    return Err(self.failed("dynamodb:DescribeTable", &error));
                }
                _ => backoff.pause().await,
            }
        }
        Ok(())
    }

    fn check_of_epoch(&self, lease: &Lease) -> TransactWriteItem {
        let check = ConditionCheck::builder()
            .table_name(&self.table)
            .set_key(key(&lease.pipeline, CHECKPOINT_ITEM))
            .condition_expression("epoch = :epoch")
            .expression_attribute_values(":epoch", number(lease.epoch));
        TransactWriteItem::builder().condition_check(check.build().expect("all fields are set")).build()
    }

    /// With the size of what it stores.
    fn write_of_table(&self, pipeline: &str, name: &str, document: Option<&str>) -> Result<(TransactWriteItem, usize)> {
        let (key, write) = (key(pipeline, &format!("{TABLE_PREFIX}{name}")), TransactWriteItem::builder());
        let Some(document) = document else {
            let delete = Delete::builder().table_name(&self.table).set_key(key);
            return Ok((write.delete(delete.build().expect("all fields are set")).build(), 0));
        };
        let (mut item, bytes) = table_item::pack(name, document)?;
        item.extend(key.unwrap_or_default());
        let put = Put::builder().table_name(&self.table).set_item(Some(item));
        Ok((write.put(put.build().expect("all fields are set")).build(), bytes))
    }

    async fn write_under(&self, lease: &Lease, writes: impl Iterator<Item = TransactWriteItem>) -> Result<()> {
        const ACTION: &str = "dynamodb:PutItem";
        let items = [self.check_of_epoch(lease)].into_iter().chain(writes).collect();
        let request = self.client.transact_write_items().set_transact_items(Some(items));
        let passes = |error: &_| was_cancelled_for(error, is_transient_code);
        let is_throttled = |outcome: &Result<_, _>| outcome.as_ref().is_err_and(passes);
        match retry::THROTTLED.repeat_while(is_throttled, || request.clone().send()).await {
            Ok(_) => Ok(()),
            Err(error) if was_cancelled_for(&error, |code| code == "ConditionalCheckFailed") => {
                Err(LeaseLost(lease.pipeline.clone()).into())
            }
            Err(error) if passes(&error) => {
                let cause = error.message().unwrap_or_default().to_owned();
                Err(AwsError::Unavailable { action: ACTION, object: self.address(), cause }.into())
            }
            Err(error) => Err(self.failed(ACTION, &error)),
        }
    }
}

fn was_cancelled_for(error: &SdkError<TransactWriteItemsError, HttpResponse>, is_meant: fn(&str) -> bool) -> bool {
    matches!(error.as_service_error(), Some(TransactWriteItemsError::TransactionCanceledException(cancelled))
        if cancelled.cancellation_reasons().iter().any(|reason| reason.code().is_some_and(is_meant)))
}

#[async_trait]
impl CheckpointStore for DynamoDb {
    fn address(&self) -> String {
        format!("dynamodb://{}", self.table)
    }

    async fn acquire(
        &self,
        pipeline: &str,
        holder: &str,
        now: DateTime<Utc>,
        until: DateTime<Utc>,
    ) -> Result<Option<StoredCheckpoint>> {
        let request = self
            .update(pipeline)
            .update_expression("SET holder = :holder, leased_until = :until, saves = :zero ADD epoch :one")
            .condition_expression("attribute_not_exists(epoch) OR leased_until <= :now OR holder = :holder")
            .expression_attribute_values(":holder", text(holder))
            .expression_attribute_values(":now", number(now.timestamp_millis()))
            .expression_attribute_values(":until", number(until.timestamp_millis()))
            .expression_attribute_values(":zero", number(0))
            .expression_attribute_values(":one", number(1))
            .return_values(ReturnValue::AllOld);
        let mut answer = request.clone().send().await;
        if answer.as_ref().is_err_and(|error| error.has_code(NO_SUCH_TABLE)) {
            self.create_table(["pipeline", "item"]).await?;
            answer = request.send().await;
        }
        match answer {
            Ok(answer) => self.after_acquiring(answer.attributes.unwrap_or_default(), holder).map(Some),
            Err(error) if error.has_code(CONDITION_FAILED) || error.has_code("TransactionConflictException") => {
                Ok(None)
            }
            Err(error) => Err(self.failed("dynamodb:UpdateItem", &error)),
        }
    }

    async fn renew(&self, lease: &Lease, until: DateTime<Utc>) -> Result<()> {
        let update = self
            .update(&lease.pipeline)
            .update_expression("SET leased_until = :until")
            .condition_expression("epoch = :epoch AND leased_until > :zero")
            .expression_attribute_values(":until", number(until.timestamp_millis()))
            .expression_attribute_values(":zero", number(0));
        self.update_under(lease, update).await
    }

    async fn save(&self, lease: &Lease, save: Save<'_>) -> Result<()> {
        let mut update = self.update(&lease.pipeline).condition_expression("epoch = :epoch AND saves <= :saves");
        update = update.expression_attribute_values(":saves", number(save.number));
        let mut expression = "SET saves = :saves".to_owned();
        if save.release {
            expression += ", leased_until = :zero";
            update = update.expression_attribute_values(":zero", number(0));
        }
        expression += if save.document.is_some() { ", body = :body" } else { " REMOVE body, requests" };
        if let Some(document) = save.document {
            update = update.expression_attribute_values(":body", text(document));
        }
        self.update_under(lease, update.update_expression(expression)).await
    }

    async fn read(&self, pipeline: &str) -> Result<Option<StoredCheckpoint>> {
        let request = self.client.get_item().table_name(&self.table).set_key(key(pipeline, CHECKPOINT_ITEM));
        match request.consistent_read(true).send().await {
            Ok(answer) => answer.item.map(|item| self.stored(&item)).transpose(),
            Err(error) if error.has_code(NO_SUCH_TABLE) => Ok(None),
            Err(error) => Err(self.failed("dynamodb:GetItem", &error)),
        }
    }

    async fn swap_requests(&self, pipeline: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let update = self.update(pipeline).update_expression("SET requests = :new");
        let update = match old {
            Some(old) => update.condition_expression("requests = :old").expression_attribute_values(":old", text(old)),
            None => update.condition_expression("attribute_exists(body) AND attribute_not_exists(requests)"),
        };
        match update.expression_attribute_values(":new", text(new)).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.has_code(CONDITION_FAILED) || error.has_code("TransactionConflictException") => {
                Ok(false)
            }
            Err(error) => Err(self.failed("dynamodb:UpdateItem", &error)),
        }
    }

    async fn tables(&self, pipeline: &str) -> Result<Vec<String>> {
        let query = self
            .client
            .query()
            .table_name(&self.table)
            .consistent_read(true)
            .key_condition_expression("#pipeline = :pipeline AND begins_with(#item, :prefix)")
            .expression_attribute_names("#pipeline", "pipeline")
            .expression_attribute_names("#item", "item")
            .expression_attribute_values(":pipeline", text(pipeline))
            .expression_attribute_values(":prefix", text(TABLE_PREFIX));
        let items = query.into_paginator().items().send().try_collect().await;
        let (items, store) = (items.map_err(|error| self.failed("dynamodb:Query", &error))?, self.address());
        items.into_iter().filter_map(|item| table_item::unpack(&item, &store).transpose()).collect()
    }

    async fn save_tables(&self, lease: &Lease, tables: &[(String, Option<String>)]) -> Result<()> {
        let (mut writes, mut bytes) = (Vec::new(), 0);
        for (index, (name, document)) in tables.iter().enumerate() {
            let (write, size) = self.write_of_table(&lease.pipeline, name, document.as_deref())?;
            writes.push(write);
            bytes += size;
            if writes.len() == TRANSACTION_ITEMS || bytes >= TRANSACTION_BYTES || index + 1 == tables.len() {
                self.write_under(lease, writes.drain(..)).await?;
                bytes = 0;
            }
        }
        Ok(())
    }
}
