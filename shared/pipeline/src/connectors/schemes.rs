//! From a URL to its connector. An error from here shows no more of a URL than its scheme.

use super::ports::{Database, Scheme, TargetConnector};
use super::{sources, targets};
use crate::options::{BlobAddress, left_out};

/// The schemes that a build may lack, with the Cargo feature of each.
const OPTIONAL_SOURCES: &[(&str, &str)] = &[("mongodb://", "mongo"), ("mongodb+srv://", "mongo")];
const OPTIONAL_TARGETS: &[(&str, &str)] = &[("kafka://", "kafka"), ("nats://", "nats")];

pub fn parse_source(text: &str) -> Result<Box<dyn Database>, String> {
    match find(sources::ALL, OPTIONAL_SOURCES, text)? {
        Some(scheme) => (scheme.parse)(text),
        None => Err(format!("write it as {}", list(sources::ALL.iter().map(|scheme| scheme.form), ", or "))),
    }
}

pub fn parse_target(text: &str) -> Result<Box<dyn TargetConnector>, String> {
    match find(targets::ALL, OPTIONAL_TARGETS, text)? {
        Some(scheme) => (scheme.parse)(text),
        None => {
            let forms = list(targets::ALL.iter().map(|scheme| scheme.form), " or ");
            Ok(Box::new(targets::lake::LakeAt(BlobAddress::parse(text, &forms)?)))
        }
    }
}

/// The commands for a lake read no secret, so they must be able to see its address.
pub fn check_may_be_secret(target: &str) -> Result<(), String> {
    if find(targets::ALL, OPTIONAL_TARGETS, target)?.is_some_and(|scheme| scheme.has_login) {
        return Ok(());
    }
    let with_login = targets::ALL.iter().filter(|scheme| scheme.has_login).map(|scheme| scheme.form);
    Err(format!("only a {} target can be a secret", list(with_login, " or ")))
}

fn find<T: ?Sized>(
    schemes: &'static [Scheme<T>],
    optional: &[(&str, &str)],
    text: &str,
) -> Result<Option<&'static Scheme<T>>, String> {
    let is_it =
        |name: &&str| if name.ends_with("://") { text.starts_with(name) } else { text.eq_ignore_ascii_case(name) };
    let found = schemes.iter().find(|scheme| scheme.names.iter().any(is_it));
    match optional.iter().find(|(name, _)| is_it(name)) {
        Some((_, feature)) if found.is_none() => Err(left_out(feature)),
        _ => Ok(found),
    }
}

fn list<'a>(items: impl Iterator<Item = &'a str>, before_last: &str) -> String {
    match &items.collect::<Vec<_>>()[..] {
        [others @ .., last] if !others.is_empty() => format!("{}{before_last}{last}", others.join(", ")),
        one => one.concat(),
    }
}
