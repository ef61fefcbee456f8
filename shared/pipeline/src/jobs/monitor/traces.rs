//! OpenTelemetry traces, over OTLP and HTTP. Only tidegate's own spans go, and no log line: one may name a row's key.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::{Layer, Registry};

/// A collector that is down must not hold the pipeline up.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `None` unless an endpoint is set. An error never repeats the endpoint, which may hold a token.
pub fn layer() -> Result<Option<Box<dyn Layer<Registry> + Send + Sync>>, String> {
    let setting = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_disabled) else { return Ok(None) };
    // The exporter would take a malformed endpoint for none, and send to its default.
    let is_url = |uri: axum::http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    if !endpoint.parse().is_ok_and(is_url) {
        return Err("the OTLP endpoint is not a URL such as http://collector:4318".to_owned());
    }
    if setting("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        return Err("the only OTLP protocol is http/protobuf; use the collector's HTTP port, usually 4318".to_owned());
    }
    let exporter = SpanExporter::builder().with_http().build();
    let exporter = exporter.map_err(|_| "the exporter did not start; check the OTEL_EXPORTER_OTLP_* variables")?;
    let resource =
        Resource::builder().with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or("tidegate".to_owned()));
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter);
    let tracer = PROVIDER.get_or_init(|| provider.build()).tracer("tidegate");
    let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_location(false).with_threads(false);
    let ours = filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("tidegate"));
    Ok(Some(layer.with_filter(ours).boxed()))
}

pub async fn flush_traces(limit: Duration) {
    let Some(provider) = PROVIDER.get() else { return };
    let flush = tokio::task::spawn_blocking(|| provider.force_flush());
    if !matches!(tokio::time::timeout(limit.min(LONGEST_FLUSH), flush).await, Ok(Ok(Ok(())))) {
        tracing::warn!("the traces were not delivered; check the collector at the OTLP endpoint");
    }
}
