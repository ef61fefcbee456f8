//! Schema registries, and the ids that they give.

mod confluent;
mod confluent_settings;
mod glue;
mod ids;
mod port;
mod unsettled;

pub use self::confluent::Confluent;
pub use self::confluent_settings::ConfluentSettings;
pub use self::glue::{GlueSettings, OpenGlue};
pub use self::ids::{Framing, Registrar, Registration};
pub use self::port::{Answer, SchemaRegistry};
pub use self::unsettled::Unsettled;
