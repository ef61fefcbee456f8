// Prints changes until it has seen a number of them: stream postgres://… 10

use futures_util::TryStreamExt;
use tidegate_pipeline::{BoxError, Options, Pipeline};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let source = std::env::args().nth(1).ok_or("give the source's URL")?;
    let mut wanted: usize = std::env::args().nth(2).ok_or("give the number of changes")?.parse()?;
    let pipeline = Pipeline::new(Options::from_environment()?.with("source", &source)?).await?;

    let mut batches = pipeline.changes();
    while let Some(batch) = batches.try_next().await? {
        for change in batch.changes() {
            println!("{:?} {} {:?}", change.operation(), change.table(), change.after().or(change.before()));
        }
        wanted = wanted.saturating_sub(batch.changes().len());
        if wanted == 0 {
            // The stream ends once the acknowledgements are saved.
            pipeline.stop();
        }
        batch.acknowledge();
    }
    Ok(())
}
