//! The connector's metrics, under its names and in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tidegate_events::Published;
use tidegate_mongo::CommandStage;

/// Those of Prometheus's clients, in seconds.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Default)]
struct Series {
    count: u64,
    seconds: f64,
    within: [u64; BUCKETS.len()],
}

/// By name, then by labels.
type Families = BTreeMap<&'static str, BTreeMap<String, Series>>;

/// Set once the process serves `/metrics`. All of its pipelines count there, and until then none counts.
pub static SERVED: OnceLock<Metrics> = OnceLock::new();

#[derive(Default)]
pub struct Metrics(Mutex<Families>);

impl Metrics {
    fn families(&self) -> MutexGuard<'_, Families> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, name: &'static str, labels: &str, took: Duration) {
        let (mut families, seconds) = (self.families(), took.as_secs_f64());
        let series = families.entry(name).or_default().entry(labels.to_owned()).or_default();
        (series.count, series.seconds) = (series.count + 1, series.seconds + seconds);
        series.within.iter_mut().zip(BUCKETS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
    }

    pub fn note_command(&self, database: &str, command: &str, stage: CommandStage) {
        let labels = format!("{},{}", label("command", command), label("database", database));
        let (counter, took) = match stage {
            CommandStage::Started => return self.note("mongodb_commands_started_total", &labels, Duration::ZERO),
            CommandStage::Succeeded(took) => ("mongodb_commands_succeeded_total", took),
            CommandStage::Failed(took) => ("mongodb_commands_failed_total", took),
        };
        self.note(counter, &labels, took);
        self.note("mongodb_command_duration_seconds", &labels, took);
    }

    pub fn note_message(&self, collection: &str, message: &Published<'_>) {
        let subject = label("subject", message.subject);
        let counter = if message.is_stored { "nats_messages_published_total" } else { "nats_messages_failed_total" };
        self.note(counter, &subject, message.since_sending);
        self.note("nats_message_duration_seconds", &subject, message.since_sending);
        if message.is_stored {
            let labels = format!("{},{subject}", label("collection", collection));
            self.note("connector_change_event_processing_duration_seconds", &labels, message.since_encoding);
        }
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        for (name, family) in &*self.families() {
            let is_histogram = name.ends_with("_seconds");
            text += &format!("# TYPE {name} {}\n", if is_histogram { "histogram" } else { "counter" });
            for (labels, Series { count, seconds, within }) in family {
                if !is_histogram {
                    text += &format!("{name}{{{labels}}} {count}\n");
                    continue;
                }
                for (bound, count) in BUCKETS.iter().map(f64::to_string).zip(within).chain([("+Inf".to_owned(), count)])
                {
                    text += &format!("{name}_bucket{{{labels},le=\"{bound}\"}} {count}\n");
                }
                text += &format!("{name}_sum{{{labels}}} {seconds}\n{name}_count{{{labels}}} {count}\n");
            }
        }
        text
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
