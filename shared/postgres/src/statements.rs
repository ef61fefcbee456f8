//! Statements that the user has configured, such as the heartbeat's action query.

use tidegate_core::Result;

use crate::error::Doing;
use crate::source::PostgresSource;

impl PostgresSource {
    pub async fn execute(&self, statement: &str) -> Result<()> {
        Ok(self.plain_connection().await?.batch_execute(statement).await.doing("running heartbeat.action.query")?)
    }
}
