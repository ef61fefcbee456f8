//! Names that are safe in a path, in Parquet and in Glue, and that stay distinct where case is ignored.
//!
//! Each is chosen once and stored in the commit record, so it never depends on what other names exist later.

use std::collections::HashSet;

use tidegate_core::TableName;

#[derive(Default)]
pub struct Taken(HashSet<String>);

impl Taken {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_lowercase).collect())
    }

    pub fn release(&mut self, name: &str) {
        self.0.remove(&name.to_lowercase());
    }

    /// `wanted`, or else the first of `wanted_2`, `wanted_3`… that is free.
    pub fn claim(&mut self, wanted: String) -> String {
        let (mut name, mut number) = (wanted.clone(), 1);
        while !self.0.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        name
    }
}

/// Letters and digits of any script stay; everything else becomes `_`.
pub fn safe(name: &str) -> String {
    name.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
}

pub fn folder(table: &TableName) -> String {
    let folder = format!("{}.{}", safe(&table.schema), safe(&table.name));
    // Query engines pass over paths that start with an underscore.
    if folder.starts_with('_') { format!("x{folder}") } else { folder }
}

/// A double underscore is kept for the suffixes of a table's objects in the catalog.
pub fn catalog_name(table: &TableName) -> String {
    let name = if table.schema == "public" { table.name.clone() } else { format!("{}_{}", table.schema, table.name) };
    let mut name = safe(&name).to_lowercase();
    while name.contains("__") {
        name = name.replace("__", "_");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_table_name_leaves_its_folder() {
        assert_eq!(folder(&TableName::new("..", "/etc/x*")), "x__._etc_x_");
        assert_eq!(folder(&TableName::new("Sales", "größe")), "Sales.größe");
    }

    #[test]
    fn names_that_differ_only_in_case_get_numbers() {
        let mut taken = Taken::new(["v", "v_2"]);
        assert_eq!([taken.claim("V".into()), taken.claim("w".into())], ["V_3", "w"]);
    }
}
