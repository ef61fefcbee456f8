//! The options that say how a pipeline is watched.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use super::given::Options;
use super::values::switch;
use crate::error::ConfigError;

const USUAL_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9464));

#[derive(Clone, Copy)]
pub enum Listen {
    Off,
    /// Nobody asked for this address, so its being taken is no error.
    IfFree(SocketAddr),
    At(SocketAddr),
}

#[derive(Clone)]
pub struct Monitoring {
    pub writes_metrics: bool,
    /// `None` leaves it to the entry point.
    pub logs_json: Option<bool>,
    pub listen: Listen,
}

impl Monitoring {
    pub(crate) fn check(options: &Options) -> Result<Self, ConfigError> {
        Ok(Self {
            writes_metrics: options.parse("metrics", switch)?.unwrap_or(true),
            logs_json: options.parse("log-format", is_json)?,
            listen: options.parse("listen", listen)?.unwrap_or(Listen::IfFree(USUAL_ADDRESS)),
        })
    }
}

fn is_json(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "json" => Ok(true),
        "text" => Ok(false),
        _ => Err(format!("`{text}` is neither text nor json")),
    }
}

fn listen(text: &str) -> Result<Listen, String> {
    match text.replace("localhost:", "127.0.0.1:").parse() {
        Ok(address) => Ok(Listen::At(address)),
        Err(_) if switch(text) == Ok(false) => Ok(Listen::Off),
        Err(_) => Err(format!("`{text}` is neither `off` nor an IP address with a port, such as 127.0.0.1:9464")),
    }
}
