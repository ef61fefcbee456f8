//! A slot can have no comment. So a publication's comment says that the slot is tidegate's: an empty one's, if need be.

use tokio_postgres::types::Type;

use super::{DOING, Names, drop_own, joined};
use crate::connection::{Sql, identifier, literal};
use crate::error::{Doing, PostgresResult};

/// By a publication of any name.
pub async fn is_marked(sql: &Sql, names: &Names) -> PostgresResult<bool> {
    let query = "SELECT to_json(EXISTS (SELECT FROM pg_publication WHERE obj_description(oid, 'pg_publication') = $1))";
    sql.value(query, &[(&names.comment(), Type::TEXT)], DOING).await
}

pub async fn create_mark(sql: &Sql, names: &Names) -> PostgresResult<()> {
    let (name, comment) = (identifier(&name_of_mark(&names.slot)), literal(&names.comment()));
    let script = format!("CREATE PUBLICATION {name} WITH (publish = ''); COMMENT ON PUBLICATION {name} IS {comment}");
    sql.batch_execute(&script).await.doing(&format!("creating the empty publication {name}"))
}

pub async fn drop_mark(sql: &Sql, names: &Names) -> PostgresResult<Vec<String>> {
    drop_own(sql, &Names { slot: names.slot.clone(), main: name_of_mark(&names.slot) }).await
}

fn name_of_mark(slot: &str) -> String {
    joined("tidegate_reads", slot)
}
