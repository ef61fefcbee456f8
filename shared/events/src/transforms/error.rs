use tidegate_core::{fault, faults};

faults! {
    pub enum TransformError {
        Refused { transform: String, event: String, problem: String } => fault!("events.transform_failed", Stop,
            "{transform} cannot take the event of {event}: {problem}",
            "Nothing from here on was delivered. Correct the transform; one that is given with --set can have a predicate \
             that passes over such events"),
    }
}
