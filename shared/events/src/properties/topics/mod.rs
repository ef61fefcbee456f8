//! How Kafka's topics are created and written to.

mod creation;
mod producer;

use self::creation::TopicCreation;
#[cfg(feature = "kafka")]
pub(crate) use self::creation::TopicLayout;
use self::producer::ProducerSettings;
use crate::property_reader::Reader;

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
