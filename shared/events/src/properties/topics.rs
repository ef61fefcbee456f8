//! How Kafka's topics are created and written to.

mod creation;
mod producer;

pub(crate) use self::creation::Layout;
use self::creation::TopicCreation;
use self::producer::ProducerSettings;
use super::Reader;

#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub struct TopicSettings {
    pub(crate) creation: TopicCreation,
    pub(crate) producer: ProducerSettings,
}

impl TopicSettings {
    pub(super) fn read(reader: &mut Reader) -> Self {
        Self { creation: TopicCreation::read(reader), producer: ProducerSettings::read(reader) }
    }
}
