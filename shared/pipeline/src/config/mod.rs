//! The one native configuration: loaded, checked, given its secrets, and made into a window's ports.

mod checked;
mod events;
#[cfg(test)]
mod fuzz;
pub mod governed;
mod load;
pub mod secrets;
mod show;
pub mod wiring;

pub use self::checked::Config;
pub use self::load::{load, load_archive};
