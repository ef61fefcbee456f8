//! What `run` and `status --open` serve: the status page, `/metrics`, `/healthz`, and pausing.
//!
//! There is no login, so only a server on loopback changes anything. Any web page can still make a browser call it,
//! from another origin or under a name that has been rebound to loopback, and both are refused.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use chrono::Utc;
use tidegate_core::{CheckpointStore, Patterns, Result, fault, window};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::page::{Reply, View};
use super::prometheus;
use crate::config::{Config, wiring};
use crate::error::Error;
use crate::jobs::health::Health;
use crate::jobs::status::{self, PipelineStatus};
use crate::options::Listen;

const PATIENCE: Duration = Duration::from_secs(5);
const REFRESH_SECONDS: u32 = 5;
const TIME_TO_SEND: Duration = Duration::from_millis(500);

async fn listen_on(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|cause| {
        fault!(
            "server.cannot_listen",
            Stop,
            "cannot listen on {address}: {cause}",
            "Give --listen another address, or `off`"
        )
    })
}

struct Server {
    pipeline: String,
    store: Arc<dyn CheckpointStore>,
    is_on_loopback: bool,
    /// Under `run`, where a window should hold the lease at all times.
    expects_a_window: bool,
    /// When a page last asked for the status.
    asked_at: watch::Sender<Option<Instant>>,
    /// What `run` is about to end with.
    last_words: OnceLock<String>,
}

pub struct Serving {
    server: Arc<Server>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Serving {
    /// If a page is open, waits until its next refresh has shown the error.
    pub async fn show_last(&self, error: &Error) {
        self.server.last_words.get_or_init(|| format!("`tidegate run` has ended: {error}"));
        let mut asked_at = self.server.asked_at.subscribe();
        let limit = 2 * Duration::from_secs(REFRESH_SECONDS.into());
        let Some(last) = *asked_at.borrow_and_update() else { return };
        if tokio::time::timeout_at(last + limit, asked_at.changed()).await.is_ok() {
            tokio::time::sleep(TIME_TO_SEND).await;
        }
    }
}

/// For `run`. It serves until the handle is dropped.
pub async fn start(config: &Config) -> Result<Option<Serving>> {
    let (Listen::At(address) | Listen::IfFree(address)) = config.monitoring.listen else { return Ok(None) };
    let listener = match listen_on(address).await {
        Ok(listener) => listener,
        Err(error) if matches!(config.monitoring.listen, Listen::At(_)) => return Err(error),
        Err(error) => {
            tracing::warn!("going on without a status page: {error}");
            return Ok(None);
        }
    };
    let address = listener.local_addr().unwrap_or(address);
    tracing::info!("the status page is at http://{address}/");
    serve(config, listener, address, true).await.map(Some)
}

/// For a pipeline that runs elsewhere. Unless an address has been asked for, it takes a free port on loopback.
pub async fn start_alone(config: &Config) -> Result<(SocketAddr, Serving)> {
    window::read_without_tables(&*wiring::checkpoints(config).await?, &config.id).await?;
    let address = match config.monitoring.listen {
        Listen::At(address) => address,
        Listen::IfFree(_) | Listen::Off => (Ipv4Addr::LOCALHOST, 0).into(),
    };
    let listener = listen_on(address).await?;
    let address = listener.local_addr().unwrap_or(address);
    Ok((address, serve(config, listener, address, false).await?))
}

async fn serve(config: &Config, listener: TcpListener, address: SocketAddr, expects_a_window: bool) -> Result<Serving> {
    let (store, is_on_loopback) = (wiring::checkpoints(config).await?, address.ip().is_loopback());
    let (pipeline, asked_at, last_words) = (config.id.clone(), watch::Sender::new(None), OnceLock::new());
    let server = Arc::new(Server { pipeline, store, is_on_loopback, expects_a_window, asked_at, last_words });
    let router = Router::new().fallback(handle).with_state(server.clone());
    Ok(Serving { server, _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) })
}

async fn handle(State(server): State<Arc<Server>>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    let Reply { status, headers, body } = server.reply(head.method.as_str(), head.uri.path(), &head.headers).await;
    (StatusCode::from_u16(status).unwrap_or_default(), AppendHeaders(headers), body).into_response()
}

impl Server {
    async fn reply(&self, method: &str, path: &str, headers: &HeaderMap) -> Reply {
        if self.is_on_loopback && !header(headers, "host").is_some_and(is_loopback_name) {
            return Reply::text(403, "address this server as localhost, or by its IP address");
        }
        match (method, path) {
            ("GET" | "HEAD", "/") => self.view().await.page(),
            ("GET" | "HEAD", "/status.json") => self.view().await.json(),
            ("GET" | "HEAD", "/healthz") => {
                let (code, health) = self.health().await.unwrap_or_else(|error| (503, Health::failing(error)));
                Reply::text(code, &format!("{}: {}", health.state, health.message))
            }
            ("GET" | "HEAD", "/metrics") => match self.status().await {
                Ok(status) => Reply::new(200, "text/plain; version=0.0.4; charset=utf-8", prometheus::render(&status)),
                Err(error) => Reply::text(503, &error),
            },
            ("POST", "/pause" | "/resume") if !self.is_on_loopback => Reply::text(
                403,
                "only a server on loopback changes anything; use `tidegate pause` and `tidegate resume`",
            ),
            ("POST", "/pause" | "/resume") if is_from_another_origin(headers) => {
                Reply::text(403, "a page of another origin may not pause or resume the pipeline")
            }
            ("POST", "/pause") => self.set_paused(true).await,
            ("POST", "/resume") => self.set_paused(false).await,
            (_, "/pause" | "/resume") => Reply::text(405, "use POST"),
            (_, "/" | "/status.json" | "/healthz" | "/metrics") => Reply::text(405, "use GET"),
            _ => Reply::text(404, "there is only /, /status.json, /metrics, /healthz, /pause and /resume"),
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T, String> {
        let outcome = tokio::time::timeout(PATIENCE, work).await;
        outcome.map_err(|_| format!("{} does not answer", self.store.address()))?.map_err(|error| error.to_string())
    }

    fn as_seen_here(&self, health: Health, is_leased: bool) -> Health {
        match self.last_words.get() {
            Some(error) => Health::failing(error),
            None if self.expects_a_window => health.expecting_a_window(is_leased),
            None => health,
        }
    }

    async fn health(&self) -> Result<(u16, Health), String> {
        let (saved, now) = (self.in_time(window::read_without_tables(&*self.store, &self.pipeline)).await?, Utc::now());
        let health = self.as_seen_here(Health::of(&saved, now), saved.leased_until.is_some());
        Ok((if health.is_ready(&saved) { 200 } else { 503 }, health))
    }

    async fn status(&self) -> Result<PipelineStatus, String> {
        let status = self.in_time(status::from_checkpoint(&*self.store, &self.pipeline)).await?;
        Ok(PipelineStatus { health: self.as_seen_here(status.health, status.leased_until.is_some()), ..status })
    }

    async fn view(&self) -> View<'_> {
        let (status, can_pause) = (self.status().await, self.is_on_loopback);
        self.asked_at.send_replace(Some(Instant::now()));
        let status = status.map_err(|error| self.last_words.get().cloned().unwrap_or(error));
        View { pipeline: &self.pipeline, status, can_pause, refresh_seconds: REFRESH_SECONDS }
    }

    async fn set_paused(&self, paused: bool) -> Reply {
        match self.in_time(window::set_paused(&*self.store, &self.pipeline, &Patterns::default(), paused)).await {
            Ok(_) => Reply::text(200, if paused { "paused" } else { "resumed" }),
            Err(error) => Reply::text(503, &error),
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Names that nobody else's DNS can answer for.
fn is_loopback_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

/// A browser names the origin of every POST. A program such as curl names none.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    header(headers, "origin").is_some_and(|origin| origin.strip_prefix("http://") != header(headers, "host"))
        || header(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin")
}
