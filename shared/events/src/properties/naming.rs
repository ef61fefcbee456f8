//! How topics, schemas and fields are named.

#[derive(Clone, Debug)]
pub struct Naming {
    pub delimiter: String,
}

impl Naming {
    pub fn transaction_topic(&self, prefix: &str) -> String {
        format!("{prefix}{}transaction", self.delimiter)
    }
}
