// Keeps a lake in ./lake up to date until Ctrl-C: embed postgres://…

use tidegate_pipeline::{BoxError, Options, Pipeline};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let source = std::env::args().nth(1).ok_or("give the source's URL")?;
    let options = Options::new().with("source", &source)?.with("target", "lake")?.with("flush-interval", "1s")?;
    let pipeline = Pipeline::new(options).await?;

    let background = pipeline.clone();
    let running = tokio::spawn(async move { background.run().await });
    let stopper = pipeline.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopper.stop()) });

    let report = running.await??;
    println!("{} rows and {} changes", report.snapshot_rows, report.changes);
    Ok(())
}
