//! The `tidegate` command.

mod acl;
mod arguments;
mod bars;
mod confirm;
mod exit;
#[cfg(feature = "aws")]
mod function;
mod librarian;
mod output;
mod text;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use tidegate_pipeline::internal::librarian::serve_health;
use tidegate_pipeline::internal::{
    Access, Inspect, LakeJobs, LogFormat, ResyncRequest, Verification, flush_traces, run_monitored,
    run_with_foreign_routes, serve_status, start_logging, tune_allocator,
};
use tidegate_pipeline::{Error, Options, Pipeline};

use crate::arguments::{CatalogCommand, Command};
use crate::confirm::confirm;
use crate::exit::{FAILED, WRONG_USAGE, fail, fail_with, success_if};
use crate::librarian::ArchiverCommand;
use crate::output::Output;

const LOG_FORMAT: LogFormat = LogFormat::Text(|| Box::new(bars::AboveBar));
const LONGEST_DIAGNOSIS: Duration = Duration::from_secs(300);

fn main() -> ExitCode {
    tune_allocator();
    let runtime = match tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return fail(&error, FAILED),
    };
    let (command, options) = arguments::parse();
    let own_code = if let Command::Acl(acl) = &command { acl.failure_code() } else { None };
    let outcome = options.and_then(|options| runtime.block_on(execute(command, options)));
    runtime.block_on(flush_traces(Duration::MAX));
    // Shutting it down would wait for a write that hangs on a dead disk, or pull a driver's tasks from under each other.
    std::mem::forget(runtime);
    outcome.unwrap_or_else(|error| {
        fail_with(&error, own_code.unwrap_or(if error.is_configuration() { WRONG_USAGE } else { FAILED }))
    })
}

async fn execute(command: Command, options: Options) -> Result<ExitCode, Error> {
    if let Command::Archiver(ArchiverCommand::Snapshot { .. }) = command {
        return librarian::snapshot(options).await.map(|()| ExitCode::SUCCESS);
    }
    let pipeline = Pipeline::new(options).await?;
    start_logging(&pipeline, LOG_FORMAT);
    if let Some(code) = run_in_function(&command, &Inspect::new(&pipeline)).await {
        return Ok(code);
    }
    // Windows run side by side, and share one registry. Any other command takes a file's pipelines in turn.
    let parts = Inspect::parts(&pipeline);
    let (is_one_job, mut code) =
        (matches!(command, Command::Drain | Command::Run | Command::Init | Command::Acl(_)), ExitCode::SUCCESS);
    if matches!(command, Command::Tail | Command::Status { open: true }) {
        Inspect::check_alone(&pipeline)?;
    }
    for part in if is_one_job { vec![pipeline] } else { parts } {
        code = Some(execute_on(command.clone(), part).await?).filter(|own| *own != ExitCode::SUCCESS).unwrap_or(code);
    }
    Ok(code)
}

/// `None` if the command is to run here.
#[cfg_attr(not(feature = "aws"), allow(unused_variables))]
async fn run_in_function(command: &Command, inspect: &Inspect<'_>) -> Option<ExitCode> {
    let name = inspect.given("function")?;
    #[cfg(feature = "aws")]
    return function::run(command, &name, inspect, &Output { json: inspect.prints_json(), events_own_stdout: false })
        .await;
    #[cfg(not(feature = "aws"))]
    Some(fail(&"--function needs a build with the feature `aws`", WRONG_USAGE))
}

async fn execute_on(command: Command, pipeline: Pipeline) -> Result<ExitCode, Error> {
    let is_long =
        matches!(command, Command::Init | Command::Resync { .. } | Command::Compact { .. } | Command::Verify { .. });
    let pipeline =
        if is_long && !Inspect::new(&pipeline).prints_events() { pipeline.with_meter(bars::meter()) } else { pipeline };
    let (inspect, lake) = (Inspect::new(&pipeline), LakeJobs(&pipeline));
    let output = Output { json: inspect.prints_json(), events_own_stdout: inspect.prints_events() };
    match command {
        Command::Drain => output.report(&stopping_on_signals(&pipeline).drain().await?),
        Command::Run | Command::Archiver(ArchiverCommand::Replicate { .. }) => {
            let foreign = run_with_foreign_routes(stopping_on_signals(&pipeline)).await;
            output.report(&if let Some(outcome) = foreign { outcome? } else { run_monitored(&pipeline).await? });
        }
        Command::Archiver(_) => serve_health(stopping_on_signals(&pipeline)).await?,
        Command::Schema(command) => command.run()?,
        Command::Config => {
            output.print(&inspect.settings(), &format!("---\n{}", inspect.settings_as_yaml().trim_end()))
        }
        Command::Init => output.report(&stopping_on_signals(&pipeline).init().await?),
        Command::Tail => {
            stopping_on_signals(&pipeline);
            inspect.tail(|lines| std::io::stdout().write_all(lines.as_bytes()).is_ok()).await?;
        }
        Command::Status { open: false } => output.status(&inspect.status().await?),
        Command::Status { open: true } => {
            let announce = |url: &str| {
                output.print(&json!({ "url": url }), &format!("The status page is at {url} until you press Ctrl-C."));
                // With no browser here, the line above is enough.
                drop(open::that_detached(url));
            };
            serve_status(stopping_on_signals(&pipeline), announce).await?;
        }
        Command::Doctor => {
            let diagnosis = inspect.doctor(LONGEST_DIAGNOSIS).await?;
            output.diagnosis(&diagnosis);
            return Ok(success_if(diagnosis.blockers == 0));
        }
        Command::Completions { shell } => drop(std::io::stdout().write_all(&arguments::completions(shell))),
        Command::Compact { only, if_worthwhile, purge } => {
            stopping_on_signals(&pipeline);
            let report = if purge { lake.purge(&only).await } else { lake.compact(&only, if_worthwhile, None).await };
            output.compaction(&report?);
        }
        Command::Verify { only, published_only } => {
            let mut report = lake.verify(&only, published_only, None, Verification::default()).await?;
            if inspect.repairs() {
                lake.request_repairs(&mut report).await?;
            }
            if !report.repairing.is_empty() {
                report.repair = Some(stopping_on_signals(&pipeline).init().await?);
            }
            output.verification(&report);
            return Ok(success_if(report.is_success()));
        }
        Command::Pause { only } => output.pause(true, &inspect.set_paused(&only, true).await?),
        Command::Resume { only } => output.pause(false, &inspect.set_paused(&only, false).await?),
        Command::Sql { table, dialect } => {
            let sql = lake.current_rows_sql(&table, dialect.into()).await?;
            output.print(&json!({ "sql": sql }), &sql);
        }
        Command::Discover { acl, .. } => {
            let (tables, roles) = (inspect.discover().await?, if acl { Some(inspect.roles().await?) } else { None });
            output.discovery(&tables, roles.as_ref(), inspect.is_pg_cdc());
        }
        Command::Resync { reload, skip_load, discard_archive, yes } => {
            let request =
                ResyncRequest { tables: reload, skip_load, discard_archive, repair: inspect.has_repair_flag() };
            if let Err(code) = confirm(&request.plan(&inspect.footprint().await?), yes) {
                return Ok(code);
            }
            output.report(&request.carry_out(stopping_on_signals(&pipeline)).await?);
        }
        Command::Teardown { .. } if inspect.is_pg_cdc() => {
            let removed = pipeline.tear_down().await?;
            let text = if removed.is_empty() { "nothing".to_owned() } else { removed.join(", ") };
            output.print(&json!({ "removed": removed }), &format!("Removed {text}. The files are kept."));
        }
        Command::Teardown { yes } => {
            if let Err(code) = confirm(&Inspect::teardown_plan(&inspect.footprint().await?), yes) {
                return Ok(code);
            }
            let removed = [pipeline.tear_down().await?, vec!["the checkpoint".to_owned()]].concat();
            output.print(&json!({ "removed": removed }), &format!("Removed {}.", removed.join(", ")));
        }
        Command::Catalog(CatalogCommand::Register) => {
            let (tables, written) = lake.register_catalog().await?;
            let text = format!("{tables} tables are registered; {written} of them had to be written.");
            output.print(&json!({ "tables": tables, "written": written }), &text);
        }
        Command::Acl(command) => return Box::pin(command.run(Access::new(&pipeline), &output)).await,
        Command::Version => {
            let version = env!("CARGO_PKG_VERSION");
            output.print(&json!({ "version": version }), &format!("tidegate {version}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The first SIGTERM or SIGINT commits and exits; the second exits at once, which is safe too.
fn stopping_on_signals(pipeline: &Pipeline) -> &Pipeline {
    let stoppable = pipeline.clone();
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).ok();
    tokio::spawn(async move {
        for _ in 0..2 {
            #[cfg(unix)]
            let terminated = async { terminate.as_mut()?.recv().await };
            #[cfg(not(unix))]
            let terminated = async { None };
            tokio::select! {
                Some(()) = terminated => {}
                Ok(()) = tokio::signal::ctrl_c() => {}
                else => return,
            }
            stoppable.stop();
        }
        std::process::exit(FAILED.into());
    });
    pipeline
}
