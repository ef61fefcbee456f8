//! The event that tells consumers that the pipeline is alive.

use tidegate_core::{Progress, Result};

use super::moment::Moment;
use super::origin::Names;
use crate::codecs::Codec;
use crate::connect::{Layout, Template, Type, Values, Writer};
use crate::event::{About, Placement};
use crate::output::{Output, Plans};
use crate::properties::Properties;

pub struct Heartbeats<C: Codec> {
    destination: String,
    plans: Plans<C, (), Millis>,
}

/// The one slot.
#[derive(Clone, Copy)]
struct Millis;

impl<C: Codec> Heartbeats<C> {
    pub fn new(names: &Names, properties: &Properties) -> Self {
        let heartbeats = &properties.requests.heartbeats;
        let destination = match &heartbeats.topic {
            Some(topic) => topic.clone(),
            None => format!("{}{}{}", heartbeats.topic_prefix, properties.naming.delimiter, names.prefix),
        };
        Self { destination, plans: Plans::new(About::Heartbeat) }
    }

    /// Like a row of a load, it is no part of the entry at its position, so a restart skips nothing because of it.
    pub fn emit(&mut self, output: &mut Output<C>, names: &Names, at: &Progress, now: Moment) -> Result<()> {
        output.start_row(&at.position, Some(at.backfill.clone()));
        output.emit(&mut self.plans, (), |()| template(&self.destination, names), now)
    }
}

fn template(destination: &str, names: &Names) -> Template<Millis> {
    let name = |part: &str| format!("io.debezium.connector.common.{part}");
    let key = Layout::structure(&name("ServerNameKey"), 1, [("serverName", Layout::text(&names.prefix))]);
    let value = Layout::structure(&name("Heartbeat"), 1, [("ts_ms", Layout::slot(Type::Int64.required(), Millis))]);
    let placement = Placement { partition: Some(0), ..Placement::default() };
    Template { placement, ..Template::new(destination.to_owned(), Some(key), Some(value)) }
}

impl Values<Millis> for Moment {
    fn write(&mut self, _: Millis, out: &mut impl Writer) -> Result<()> {
        self.write_millis(out);
        Ok(())
    }
}
