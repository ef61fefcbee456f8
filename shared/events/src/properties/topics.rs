//! How Kafka's topics are created and written to.

use super::Reader;

#[derive(Clone, Debug)]
pub struct TopicSettings {}

impl TopicSettings {
    pub(super) fn read(_: &mut Reader) -> Self {
        Self {}
    }
}
