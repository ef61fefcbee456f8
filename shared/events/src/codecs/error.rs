//! What can go wrong in a converter, or at its schema registry.

use tidegate_core::{Class, Error, fault, faults};

use crate::event::About;

faults! {
    pub enum CodecError {
        IllegalName { kind: &'static str, name: String, property: &'static str } =>
            fault!("converter.illegal_name", Stop,
            "Avro does not allow the {kind} name {name:?}",
            "Set {property}=avro, which replaces the characters that Avro does not allow")
            .in_class(Class::Undeliverable),

        NameTwice { kind: &'static str, name: String } => fault!("converter.name_twice", Stop,
            "two different {kind}s are named {name:?}, which Avro does not allow",
            "Rename one of them, or leave it out").in_class(Class::Undeliverable),

        Misfit { converter: &'static str, reason: String, advice: &'static str } => fault!("converter.misfit", Stop,
            "{converter} cannot write {reason}", "{advice}").in_class(Class::Undeliverable),

        RegistryUnavailable { registry: String, cause: String } => fault!("registry.unavailable", Transient,
            "the schema registry at {registry} failed: {cause}", "Nothing is lost; the next window tries again"),

        LoginRefused { registry: String, cause: String } => fault!("registry.login_refused", Stop,
            "the schema registry at {registry} refused the login: {cause}",
            "Nothing is lost. Correct the converter's basic.auth.user.info or bearer.auth.token, or that user's rights")
            .in_class(Class::RefusedLogin),

        NotARegistry { registry: String, cause: String } => fault!("registry.not_a_registry", Config,
            "{registry} does not answer as a schema registry: {cause}", "Correct the converter's schema.registry.url"),

        SchemaRefused { registry: String, subject: String, cause: String } => fault!("registry.schema_refused", Stop,
            "the schema registry at {registry} refused a schema for {subject}: {cause}",
            "Change the compatibility setting of {subject} so that it takes this schema")
            .in_class(Class::Undeliverable),

        SchemaUnknown { registry: String, subject: String, property: &'static str } =>
            fault!("registry.schema_unknown", Stop,
            "the schema registry at {registry} does not have this schema under {subject}",
            "Register it there, or set the converter's {property}=true").in_class(Class::Undeliverable),

        NoGlue => fault!("registry.no_glue", Config,
            "this target cannot reach Glue's schema registry", "Use another converter"),
    }
}

/// A codec does not know whose event it has. An error that names its table already is left as it is.
#[cold]
pub fn blame(error: Error, about: &About) -> Error {
    if error.table().is_some() {
        return about.without_harmful_advice(error);
    }
    let error = error.with_consequence(&format!("so an event of {about} was not delivered"));
    if error.is(Class::Undeliverable) { about.undeliverable(error) } else { error.about_any(about.table()) }
}
