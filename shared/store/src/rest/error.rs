use tidegate_core::{Class, fault, faults};

faults! {
    pub enum RestError {
        Unavailable { doing: String, cause: String } => fault!("catalog.unavailable", Transient,
            "{doing} failed: {cause}", "The lake is not affected; the next window tries again"),

        RefusedLogin { doing: String, cause: String } => fault!("catalog.refused_login", Stop,
            "{doing} was refused: {cause}",
            "The lake is not affected. Check --catalog-token, --catalog-credential or the AWS role, and what the \
             catalog allows that login"),

        Refused { doing: String, cause: String } => fault!("catalog.refused", Stop,
            "{doing} was refused: {cause}", "The lake is not affected. Check the path and the warehouse in --catalog"),

        NotFound { doing: String, cause: String } => fault!("catalog.not_found", Stop,
            "{doing} found nothing: {cause}", "The lake is not affected. Check the path and the warehouse in --catalog")
            .in_class(Class::NotCreated),

        UnusableLocation { location: String, cause: &'static str } => fault!("catalog.unusable_location", Stop,
            "the catalog keeps a table at {location}, {cause}", "The lake is not affected. Use a warehouse on S3 or GCS"),
    }
}
