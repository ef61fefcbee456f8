//! [`tidegate_aws::Aws`], with this crate's calls as its methods.

use tidegate_core::Result;

use crate::{DynamoDb, ListedTable};

#[derive(Clone)]
pub struct Aws(tidegate_aws::Aws);

impl std::ops::Deref for Aws {
    type Target = tidegate_aws::Aws;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl std::borrow::Borrow<tidegate_aws::Aws> for Aws {
    fn borrow(&self) -> &tidegate_aws::Aws {
        &self.0
    }
}

impl Aws {
    pub async fn load() -> Result<Self> {
        Self::load_at(None, None).await
    }

    pub async fn load_at(region: Option<String>, endpoint: Option<String>) -> Result<Self> {
        tidegate_aws::Aws::load_at(region, endpoint).await.map(Self)
    }

    pub async fn secret(&self, id: &str) -> Result<String> {
        Box::pin(crate::secret(self, id)).await
    }

    pub async fn glue_tables(&self, database: &str) -> Result<Option<Vec<ListedTable>>> {
        crate::glue_tables(self, database).await
    }

    pub async fn create_table(&self, table: &str, keys: [&str; 2]) -> Result<()> {
        DynamoDb::new(self, table).create_table(keys).await
    }
}
