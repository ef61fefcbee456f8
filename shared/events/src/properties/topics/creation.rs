//! Kafka Connect's `topic.creation.*`: what a new topic gets, by the first group that its name fits.

use std::collections::BTreeMap;

use tidegate_core::{Expression, NameLists};

use crate::property_reader::Reader;

const PREFIX: &str = "topic.creation.";

/// For both counts, -1 means the broker's default.
#[derive(Clone, Debug, Default)]
pub struct TopicLayout {
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct TopicCreation {
    groups: Vec<(NameLists, TopicLayout)>,
    default: TopicLayout,
}

impl TopicCreation {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let is_enabled = reader.switch("topic.creation.enable", true);
        let names = reader.list("topic.creation.groups");
        // The default group takes whatever the others leave, so Connect never applies its lists.
        let (_, default) = group(reader, "default", &TopicLayout::default());
        let groups = names.iter().filter(|name| *name != "default").map(|name| group(reader, name, &default)).collect();
        for (name, _) in reader.all_under(PREFIX) {
            reader.warn(format!("{PREFIX}{name} has no effect, because topic.creation.groups does not list its group"));
        }
        if is_enabled { Self { groups, default } } else { Self::default() }
    }

    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub fn layout_of(&self, topic: &str) -> &TopicLayout {
        let is_in = |list: &[Expression]| list.iter().any(|expression| expression.matches(topic));
        let group = self.groups.iter().find(|(lists, _)| is_in(&lists.include) && !is_in(&lists.exclude));
        group.map_or(&self.default, |(_, layout)| layout)
    }
}

/// A group inherits the default's two counts, and none of its settings.
fn group(reader: &mut Reader, name: &str, default: &TopicLayout) -> (NameLists, TopicLayout) {
    let prefix = format!("{PREFIX}{name}.");
    let expressions = |list: &str| Expression::split_list(list).iter().map(|text| Expression::new(text)).collect();
    let [include, exclude] =
        ["include", "exclude"].map(|way| reader.parse(&format!("{prefix}{way}"), expressions).unwrap_or_default());
    let layout = TopicLayout {
        partitions: reader.parse(&format!("{prefix}partitions"), count).or(default.partitions),
        replicas: reader.parse(&format!("{prefix}replication.factor"), count).or(default.replicas),
        settings: reader.all_under(&prefix).into_iter().collect(),
    };
    if layout.settings.iter().any(|(name, value)| name.contains('\0') || value.contains('\0')) {
        reader.refuse(format!("a setting under {prefix} holds a NUL character"));
    }
    (NameLists { include, exclude }, layout)
}

fn count(text: &str) -> Result<i32, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0 || count == -1);
    count.ok_or_else(|| format!("`{text}` is neither a whole number above 0, nor -1 for the broker's default"))
}
