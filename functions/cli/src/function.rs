//! `--function`: running a command in the deployed function, and showing its answer as if it had run here.

use std::io::Write;
use std::pin::Pin;
use std::process::ExitCode;
use std::time::Duration;

use aws_sdk_lambda::Client;
use aws_sdk_lambda::config::retry::RetryConfig;
use aws_sdk_lambda::config::timeout::TimeoutConfig;
use aws_sdk_lambda::primitives::Blob;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidegate_pipeline::internal::{Aws, AwsError, Diagnosis, Fault, Inspect, ResyncRequest, VerifyReport, fault};
use tidegate_pipeline::{Report, Status};

use crate::arguments::Command;
use crate::confirm::confirm;
use crate::exit::{FAILED, WRONG_USAGE, fail, fail_with, success_if};
use crate::output::Output;
use crate::text::printable;

/// A little over Lambda's own limit.
const LONGEST_INVOCATION: Duration = Duration::from_secs(930);

const USABLE_FLAGS: [&str; 7] = ["function", "id", "window", "config", "json", "log-level", "log-format"];

struct Function<'a> {
    name: &'a str,
    /// The keys that every event has.
    common: Value,
    repairs: bool,
    output: &'a Output,
}

/// A command under way. A failure has been printed already.
type Work<'a> = Pin<Box<dyn Future<Output = Result<ExitCode, ExitCode>> + 'a>>;

/// `None` for a command that always runs here.
pub async fn run(command: &Command, name: &str, inspect: &Inspect<'_>, output: &Output) -> Option<ExitCode> {
    if matches!(command, Command::Status { open: true }) && inspect.given("checkpoint").is_none() {
        let mistake = "--open reads the checkpoint, not the function. Give --checkpoint dynamodb://TABLE and --id";
        return Some(fail(&mistake, WRONG_USAGE));
    }
    let common = json!({ "pipeline": inspect.given("id"), "window": inspect.given("window") });
    let function = Function { name, common, repairs: inspect.has_repair_flag(), output };
    let work = function.work_for(command)?;
    Some(match mistake_in(name, command, inspect) {
        Some(mistake) => fail(&mistake, WRONG_USAGE),
        None => work.await.unwrap_or_else(|failure| failure),
    })
}

fn mistake_in(name: &str, command: &Command, inspect: &Inspect<'_>) -> Option<String> {
    let can_repair = matches!(command, Command::Verify { .. } | Command::Resync { .. });
    let is_usable = |flag: &&str| USABLE_FLAGS.contains(flag) || *flag == "repair" && can_repair;
    match inspect.flags().into_iter().find(|flag| !is_usable(flag)) {
        Some(flag) => Some(format!(
            "the function has settings of its own, and would ignore --{flag}. Leave it out, and name any tables as \
             arguments"
        )),
        None => name.is_empty().then(|| "--function needs a function's name".to_owned()),
    }
}

impl Function<'_> {
    /// Nothing happens until the work is awaited.
    fn work_for<'a>(&'a self, command: &'a Command) -> Option<Work<'a>> {
        Some(match command {
            Command::Drain => Box::pin(self.show("drain", Output::report)),
            Command::Status { open: false } => Box::pin(self.show("status", Output::status)),
            Command::Doctor => Box::pin(self.doctor()),
            Command::Verify { only, published_only } => Box::pin(self.verify(only, *published_only)),
            Command::Pause { only } => Box::pin(self.set_paused("pause", only)),
            Command::Resume { only } => Box::pin(self.set_paused("resume", only)),
            Command::Resync { reload, skip_load, discard_archive, yes } => {
                let request = ResyncRequest {
                    tables: reload.clone(),
                    skip_load: *skip_load,
                    discard_archive: *discard_archive,
                    repair: self.repairs,
                };
                Box::pin(self.resync(request, *yes))
            }
            Command::Teardown { yes } => Box::pin(self.tear_down(*yes)),
            _ => return None,
        })
    }

    async fn show<T: DeserializeOwned>(&self, command: &str, print: fn(&Output, &T)) -> Result<ExitCode, ExitCode> {
        print(self.output, &self.invoke(command, json!({})).await?);
        Ok(ExitCode::SUCCESS)
    }

    async fn doctor(&self) -> Result<ExitCode, ExitCode> {
        let diagnosis: Diagnosis = self.invoke("doctor", json!({})).await?;
        self.output.diagnosis(&diagnosis);
        Ok(success_if(diagnosis.blockers == 0))
    }

    async fn set_paused(&self, command: &str, tables: &[String]) -> Result<ExitCode, ExitCode> {
        self.output.pause(command == "pause", &self.list(command, json!({ "tables": tables }), "tables").await?);
        Ok(ExitCode::SUCCESS)
    }

    async fn resync(&self, request: ResyncRequest, yes: bool) -> Result<ExitCode, ExitCode> {
        confirm(&request.plan(&self.footprint()), yes)?;
        let mut event = json!(request);
        event["yes"] = json!(true);
        let report: Report = self.invoke("resync", event).await?;
        self.output.report(&report);
        if report.status != Status::CaughtUp {
            say("The scheduled windows do the rest. `tidegate status` shows how far they are.");
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn tear_down(&self, yes: bool) -> Result<ExitCode, ExitCode> {
        confirm(&Inspect::teardown_plan(&self.footprint()), yes)?;
        let removed = self.list("teardown", json!({ "yes": true }), "removed").await?;
        let listed = if removed.is_empty() { "nothing from the source".to_owned() } else { removed.join(", ") };
        let text = format!("Removed {listed}. The pipeline is paused, so that no scheduled window sets it up again.");
        self.output.print(&json!({ "removed": removed, "paused": true }), &printable(&text));
        Ok(ExitCode::SUCCESS)
    }

    fn footprint(&self) -> String {
        let pipeline =
            self.common["pipeline"].as_str().map_or("the first pipeline".to_owned(), |id| format!("pipeline \"{id}\""));
        format!("the slot or resume token of {pipeline} in {}", self.name)
    }

    async fn verify(&self, tables: &[String], published_only: bool) -> Result<ExitCode, ExitCode> {
        let (mut next, mut elapsed_ms) = (None, 0);
        loop {
            let mut event = json!({ "tables": tables, "published_only": published_only, "next": next });
            // A function of an earlier release refuses the key.
            if self.repairs {
                event["repair"] = json!(true);
            }
            let report: VerifyReport = self.invoke("verify", event).await?;
            elapsed_ms += report.elapsed_ms;
            let Some(so_far) = &report.next else {
                let report = VerifyReport { elapsed_ms, ..report };
                self.output.verification(&report);
                return Ok(success_if(report.is_success()));
            };
            say(&format!("Tables compared so far: {}. Invoking {} again.", so_far.verdicts.len(), self.name));
            next = report.next;
        }
    }

    async fn list(&self, command: &str, event: Value, key: &str) -> Result<Vec<String>, ExitCode> {
        let mut answer: Value = self.invoke(command, event).await?;
        serde_json::from_value(answer[key].take()).map_err(|cause| self.not_understood(&cause))
    }

    async fn invoke<T: DeserializeOwned>(&self, command: &str, mut event: Value) -> Result<T, ExitCode> {
        event["command"] = json!(command);
        for key in ["pipeline", "window"] {
            event[key] = self.common[key].clone();
        }
        if event.get("tables") == Some(&json!([])) {
            event["tables"] = Value::Null;
        }
        let settings = Aws::shared().await.map_err(|error| fail_with(&error.into(), WRONG_USAGE))?;
        let config = aws_sdk_lambda::config::Builder::from(settings.sdk_config())
            // A resync whose answer was lost must not run twice.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(LONGEST_INVOCATION).build());
        let request = Client::from_conf(config.build()).invoke().function_name(self.name);
        let reply = request.payload(Blob::new(event.to_string())).send().await;
        let name = self.name;
        let reply = reply.map_err(|error| match AwsError::of("lambda:InvokeFunction", name.to_owned(), &error) {
            AwsError::Unavailable { cause, .. } => {
                let error = fault!(
                    "function.no_answer",
                    Transient,
                    "{name} did not answer: {cause}",
                    "It may have run; see `tidegate status`"
                );
                fail_with(&error.into(), FAILED)
            }
            refusal => fail_with(&refusal.to_error().into(), FAILED),
        })?;
        let payload = reply.payload().map_or(&[][..], AsRef::as_ref);
        if reply.function_error().is_none() {
            return serde_json::from_slice(payload).map_err(|cause| self.not_understood(&cause));
        }
        let failure: Value = serde_json::from_slice(payload).map_err(|cause| self.not_understood(&cause))?;
        let code = if failure["errorType"] == "ConfigurationError" { WRONG_USAGE } else { FAILED };
        Err(fail(
            &printable(&format!("{}: {}", self.name, failure["errorMessage"].as_str().unwrap_or("it failed"))),
            code,
        ))
    }

    fn not_understood(&self, cause: &serde_json::Error) -> ExitCode {
        let name = self.name;
        let error = fault!(
            "function.unreadable_answer",
            Stop,
            "the answer of {name} cannot be read: {cause}",
            "Name a deployment's drain or worker function, of the same release as this command"
        );
        fail_with(&error.into(), FAILED)
    }
}

fn say(line: &str) {
    drop(writeln!(std::io::stderr(), "{line}"));
}
