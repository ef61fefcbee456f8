//! Statements that the user has configured, such as the heartbeat's action query.

use tidegate_core::Result;

use crate::error::Doing;
use crate::source::PostgresSource;

/// The role's own settings in place of ours. The server must give up by itself, because it does not notice that a
/// client has gone while it waits.
const SETTINGS: &str = "RESET ALL; SET lock_timeout = '2s'; SET statement_timeout = '20s'";

impl PostgresSource {
    pub async fn execute(&self, statements: &str) -> Result<()> {
        const DOING: &str = "running heartbeat.action.query";
        let sql = self.plain_connection().await?;
        sql.batch_execute(SETTINGS).await.doing(DOING)?;
        Ok(sql.batch_execute(statements).await.doing(DOING)?)
    }
}
