//! What a topic's name may hold, and names of schemas and fields, made legal for Avro as Debezium makes them.

pub const LONGEST_TOPIC: usize = 249;

pub fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Adjustment {
    #[default]
    None,
    /// `_` for each character that Avro does not take.
    Underscore,
    /// `_uXXXX` for each, and for `_` itself.
    Unicode,
}

impl Adjustment {
    /// The values of the two `….name.adjustment.mode` properties.
    pub const CHOICES: [(&str, Self); 3] =
        [("none", Self::None), ("avro", Self::Underscore), ("avro_unicode", Self::Unicode)];

    pub fn schema_name(self, name: &str) -> String {
        self.adjust(name, |character| character.is_ascii_digit() || character == '.')
    }

    pub fn field_name(self, name: &str) -> String {
        self.adjust(name, |character| character.is_ascii_digit())
    }

    fn adjust(self, name: &str, may_follow: impl Fn(char) -> bool) -> String {
        if self == Self::None {
            return name.to_owned();
        }
        let mut adjusted = String::new();
        for (at, character) in name.char_indices() {
            if character.is_ascii_alphabetic() || at > 0 && may_follow(character) {
                adjusted.push(character);
            } else if self == Self::Underscore {
                adjusted.push_str(&"_".repeat(character.len_utf16()));
                adjusted.extend(Some(character).filter(char::is_ascii_digit));
            } else {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let padding = if *unit <= 0xff { "00" } else { "" };
                    adjusted.push_str(&format!("_u{padding}{unit:x}"));
                }
            }
        }
        adjusted
    }
}
