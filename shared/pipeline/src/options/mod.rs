//! Options as people give them, and the values and addresses in them. Nothing here reaches a service.

mod address;
pub mod bounds;
mod catalog;
pub mod document;
pub mod file;
mod given;
pub mod governance;
mod monitoring;
mod secret;
pub mod source;
pub mod values;

pub use self::address::{AwsPlace, BlobAddress, CheckpointAddress, left_out};
pub use self::catalog::{CatalogAddress, RestAddress, RestLogin};
pub use self::given::{Given, OPTIONS, OptionSpec, Options, Shape, split_list};
pub use self::monitoring::{Listen, Monitoring};
pub use self::secret::{Reference, Secret, TextOrSecret};
