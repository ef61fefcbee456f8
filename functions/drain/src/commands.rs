//! A window, and people's commands for a source that only the function can reach. Each answers with what `--json` prints.

use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_pipeline::internal::{BesideSchedule, Inspect, Invocation, LakeJobs, ResyncRequest};
use tidegate_pipeline::{Error, Pipeline, Report};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Drain,
    Doctor,
    Status,
    Verify,
    Pause,
    Resume,
    Resync,
    Teardown,
}

impl Command {
    pub async fn run(self, invocation: &Invocation, pipeline: &Pipeline) -> Result<Value, Error> {
        let (inspect, left) = (Inspect::new(pipeline), invocation.time_for_a_window());
        if let Some(keys) = self.keys() {
            Inspect::check_alone(pipeline)?;
            // A misspelt `tables` would turn a command for one table into one for all.
            invocation.check_keys(keys)?;
        }
        let switch = |key| invocation.read::<Option<bool>>(key).map(Option::unwrap_or_default);
        Ok(match self {
            Self::Drain => report_window(invocation, pipeline, pipeline.drain_within(left).await).await?,
            Self::Doctor => json!(inspect.doctor(left).await?),
            Self::Status => json!(inspect.status().await?),
            Self::Verify => {
                let (limit, next) = (invocation.time_asked_for(pipeline), invocation.read::<Option<_>>("next")?);
                let (jobs, tables, repairs) = (LakeJobs(pipeline), invocation.tables()?, switch("repair")?);
                let mut report =
                    jobs.verify(&tables, switch("published_only")?, Some(limit), next.unwrap_or_default()).await?;
                if repairs || inspect.repairs() {
                    jobs.request_repairs(&mut report).await?;
                }
                json!(report)
            }
            Self::Pause | Self::Resume => {
                let paused = self == Self::Pause;
                json!({ "paused": paused, "tables": inspect.set_paused(&invocation.tables()?, paused).await? })
            }
            Self::Resync => {
                let (skip_load, discard_archive) = (switch("skip_load")?, switch("discard_archive")?);
                let request = ResyncRequest {
                    tables: invocation.tables()?,
                    skip_load,
                    discard_archive,
                    repair: switch("repair")?,
                };
                invocation.require_yes(&request.plan(&inspect.footprint().await?))?;
                json!(BesideSchedule::new(pipeline, left).resync(&request).await?)
            }
            Self::Teardown => {
                invocation.require_yes(&Inspect::teardown_plan(&inspect.footprint().await?))?;
                json!({ "removed": BesideSchedule::new(pipeline, left).tear_down().await?, "paused": true })
            }
        })
    }

    /// `None` if any event will do.
    pub fn keys(self) -> Option<&'static [&'static str]> {
        Some(match self {
            Self::Drain | Self::Doctor => return None,
            Self::Status => &[],
            Self::Verify => &["tables", "published_only", "repair", "next"],
            Self::Pause | Self::Resume => &["tables"],
            Self::Resync => &["tables", "skip_load", "discard_archive", "repair", "yes"],
            Self::Teardown => &["yes"],
        })
    }
}

pub async fn report_window(
    invocation: &Invocation,
    pipeline: &Pipeline,
    outcome: Result<Report, Error>,
) -> Result<Value, Error> {
    invocation.write_metrics(Some(pipeline), outcome.as_ref().ok(), outcome.is_err()).await;
    let report = outcome?;
    eprintln!("{}", json!({ "level": "INFO", "message": "window ended", "report": report }));
    Ok(json!(report))
}
