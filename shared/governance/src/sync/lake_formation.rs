//! The LF-tags on the tables of one Glue database.

use std::collections::BTreeSet;

use aws_config::SdkConfig;
use aws_sdk_lakeformation::Client;
use aws_sdk_lakeformation::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_lakeformation::types::{LfTagError, LfTagPair, Resource, TableResource, TableWithColumnsResource};
use tidegate_aws::{AwsError, Failure};
use tidegate_core::{Error, ErrorKind, Result, retry};

use super::Step;
use super::plan::Assigned;
use crate::{Action, TagChange, Tags};

const NOT_FOUND: &str = "EntityNotFoundException";
const VALUES_PER_CALL: usize = 50;

pub struct LakeFormation {
    client: Client,
    database: String,
}

fn tags(pairs: &[LfTagPair]) -> Tags {
    let tag = |pair: &LfTagPair| Some((pair.tag_key.to_lowercase(), pair.tag_values.first()?.to_lowercase()));
    pairs.iter().filter_map(tag).collect()
}

fn failed(action: &'static str, object: String, error: &impl Failure) -> Error {
    AwsError::of(action, object, error).into()
}

impl LakeFormation {
    pub fn new(config: &SdkConfig, database: &str) -> Self {
        Self { client: Client::new(config), database: database.to_lowercase() }
    }

    /// `None` if the table is gone.
    pub(super) async fn assigned(&self, table: &str) -> Result<Option<Assigned>> {
        let request =
            self.client.get_resource_lf_tags().resource(self.resource(table, &[]).expect("all fields are set"));
        match Box::pin(request.show_assigned_lf_tags(true).send()).await {
            Ok(answer) => {
                let columns = answer.lf_tags_on_columns().iter();
                let columns =
                    columns.filter_map(|column| Some((column.name()?.to_lowercase(), tags(column.lf_tags()))));
                Ok(Some(Assigned { table: tags(answer.lf_tags_on_table()), columns: columns.collect() }))
            }
            Err(error) if error.code() == Some(NOT_FOUND) => Ok(None),
            Err(error) => Err(failed("lakeformation:GetResourceLFTags", self.address(table), &error)),
        }
    }

    /// `None` if there is no such tag.
    pub(super) async fn values(&self, key: &str) -> Result<Option<BTreeSet<String>>> {
        match Box::pin(self.client.get_lf_tag().tag_key(key).send()).await {
            Ok(answer) => Ok(Some(answer.tag_values().iter().map(|value| value.to_lowercase()).collect())),
            Err(error) if error.code() == Some(NOT_FOUND) => Ok(None),
            Err(error) => Err(failed("lakeformation:GetLFTag", format!("the LF-tag {key}"), &error)),
        }
    }

    pub(super) async fn take(&self, step: &Step) -> Result<()> {
        let is_transient = |outcome: &Result<()>| outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::Transient);
        retry::CONCURRENT_CHANGE.repeat_while(is_transient, || self.take_once(step)).await
    }

    async fn take_once(&self, Step { action, detail, .. }: &Step) -> Result<()> {
        let Some(table) = &detail.object else { return self.define(&detail.changes).await };
        let pair = |TagChange { key, from, to }: &TagChange| {
            let values = to.iter().chain(from).take(1).cloned().collect();
            LfTagPair::builder().tag_key(key).set_tag_values(Some(values)).build().expect("all fields are set")
        };
        let pairs = Some(detail.changes.iter().map(pair).collect());
        let resource = self.resource(table, &detail.columns).expect("all fields are set");
        // Assigning a value replaces the key's old one, so the object is never without the tag.
        if *action == Action::AddLfTag {
            let call = "lakeformation:AddLFTagsToResource";
            let answer = self.client.add_lf_tags_to_resource().resource(resource).set_lf_tags(pairs).send().await;
            let answer = answer.map_err(|error| failed(call, self.address(table), &error))?;
            return self.check(call, table, answer.failures(), None);
        }
        let call = "lakeformation:RemoveLFTagsFromResource";
        match self.client.remove_lf_tags_from_resource().resource(resource).set_lf_tags(pairs).send().await {
            Ok(answer) => self.check(call, table, answer.failures(), Some(NOT_FOUND)),
            Err(error) if error.code() == Some(NOT_FOUND) => Ok(()),
            Err(error) => Err(failed(call, self.address(table), &error)),
        }
    }

    /// A call can fail inside a successful reply.
    fn check(&self, call: &'static str, table: &str, failures: &[LfTagError], harmless: Option<&str>) -> Result<()> {
        let mut errors = failures.iter().filter_map(LfTagError::error);
        errors.find(|error| harmless.is_none() || error.error_code() != harmless).map_or(Ok(()), |error| {
            let [code, message] = [error.error_code(), error.error_message()].map(|it| it.unwrap_or_default().into());
            Err(AwsError::of_item(call, self.address(table), code, message).into())
        })
    }

    /// `changes` are values of one key.
    async fn define(&self, changes: &[TagChange]) -> Result<()> {
        for batch in changes.chunks(VALUES_PER_CALL) {
            let (key, wanted) = (&batch[0].key, batch.iter().filter_map(|change| change.to.clone()).collect());
            // Another sync, or this call with its reply lost, may have got there first.
            if self.add_values(key, &wanted).await.is_err() {
                self.add_values(key, &wanted).await?;
            }
        }
        Ok(())
    }

    async fn add_values(&self, key: &str, wanted: &BTreeSet<String>) -> Result<()> {
        let object = format!("the LF-tag {key}");
        let Some(defined) = self.values(key).await? else {
            let request =
                self.client.create_lf_tag().tag_key(key).set_tag_values(Some(wanted.iter().cloned().collect()));
            return request.send().await.map(drop).map_err(|error| failed("lakeformation:CreateLFTag", object, &error));
        };
        if wanted.is_subset(&defined) {
            return Ok(());
        }
        let missing = wanted.difference(&defined).cloned().collect();
        let request = self.client.update_lf_tag().tag_key(key).set_tag_values_to_add(Some(missing));
        request.send().await.map(drop).map_err(|error| failed("lakeformation:UpdateLFTag", object, &error))
    }

    fn resource(&self, table: &str, columns: &[String]) -> Result<Resource, BuildError> {
        if columns.is_empty() {
            let table = TableResource::builder().database_name(&self.database).name(table).build()?;
            return Ok(Resource::builder().table(table).build());
        }
        let table = TableWithColumnsResource::builder().database_name(&self.database).name(table);
        Ok(Resource::builder().table_with_columns(table.set_column_names(Some(columns.to_vec())).build()?).build())
    }

    fn address(&self, table: &str) -> String {
        format!("glue://{}/{table}", self.database)
    }
}
