//! What a window is doing, for the error if its time runs out.

use crate::TableName;

#[derive(Clone, Debug)]
pub struct Step {
    pub doing: String,
    pub table: Option<TableName>,
}

impl Step {
    pub fn new(doing: impl Into<String>) -> Self {
        Self { doing: doing.into(), table: None }
    }

    pub fn on(table: &TableName, doing: String) -> Self {
        Self { doing, table: Some(table.clone()) }
    }

    pub fn loading(table: &TableName) -> Self {
        Self::on(table, format!("loading {table}"))
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.doing)
    }
}
