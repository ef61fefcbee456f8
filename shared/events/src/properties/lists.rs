//! The include and exclude lists of tables and collections.

use tidegate_core::{Expression, NameLists, TableLists};

use crate::property_reader::Reader;

pub(super) fn read(reader: &mut Reader, signal_table: Option<String>) -> TableLists {
    let are_literal = reader.choice("filters.match.mode", &[("regex", false), ("literal", true)]);
    let mut of = |kinds: [&str; 2]| {
        let [include, exclude] = ["include", "exclude"].map(|way| {
            let names = kinds.map(|kind| format!("{kind}.{way}.list"));
            names
                .iter()
                .flat_map(|name| if are_literal { literals(reader, name) } else { reader.expressions(name) })
                .collect()
        });
        NameLists { include, exclude }
    };
    TableLists { schemas: of(["schema", "database"]), tables: of(["table", "collection"]), signals: signal_table }
}

fn literals(reader: &mut Reader, name: &str) -> Vec<Expression> {
    let names = reader.list(name).iter().map(|text| Expression::new(&regex_lite::escape(text))).collect();
    reader.check(name, names).unwrap_or_default()
}
