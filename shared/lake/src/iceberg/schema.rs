//! A table's columns in Iceberg's spelling.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::columns::FileColumn;
use crate::types::LakeType;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    pub schema_id: i32,
    pub fields: Vec<Field>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    required: bool,
    #[serde(rename = "type")]
    kind: Value,
    /// Such as a comment that someone has added.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Schema {
    pub fn new(schema_id: i32, columns: &[FileColumn], earlier: Option<&Self>) -> Self {
        let field = |FileColumn { id, name, kind }: &FileColumn| {
            let rest = earlier.and_then(|earlier| earlier.field(*id)).map(|field| field.rest.clone());
            Field {
                id: *id,
                name: name.clone(),
                required: false,
                kind: type_of(kind, *id),
                rest: rest.unwrap_or_default(),
            }
        };
        let rest = Map::from_iter([("type".to_owned(), "struct".into())]);
        Self { schema_id, fields: columns.iter().map(field).collect(), rest }
    }

    pub fn field(&self, id: i32) -> Option<&Field> {
        self.fields.iter().find(|field| field.id == id)
    }

    /// Java writes `decimal(8, 2)` for `decimal(8,2)`.
    pub fn has_fields_of(&self, other: &Self) -> bool {
        let spelt =
            |field: &Field| (field.id, field.name.clone(), field.required, field.kind.to_string().replace(' ', ""));
        self.fields.iter().map(spelt).eq(other.fields.iter().map(spelt))
    }
}

fn type_of(kind: &LakeType, id: i32) -> Value {
    match kind {
        LakeType::Long => "long".into(),
        LakeType::Time => "time".into(),
        LakeType::TimestampTz => "timestamptz".into(),
        LakeType::Uuid => "uuid".into(),
        LakeType::List(element) => {
            json!({ "type": "list", "element-id": id + 1, "element": type_of(element, id + 1), "element-required": false })
        }
        spelt_as_in_hive => spelt_as_in_hive.hive().into(),
    }
}
