//! The status page and the JSON that refreshes it, for `run` and for the Lambda alike.

use serde_json::{Value, json};
use tidegate_core::stored::unique_id;

use crate::config::wiring;
use crate::jobs::status::{self, PipelineStatus};
use crate::pipeline::Pipeline;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str =
    concat!(include_str!("page/format.js"), include_str!("page/charts.js"), include_str!("page/page.js"));

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub(super) fn new(status: u16, content_type: &str, body: String) -> Self {
        let headers =
            [("content-type", content_type), ("cache-control", "no-store"), ("x-content-type-options", "nosniff")];
        Self { status, headers: headers.map(|(name, value)| (name, value.to_owned())).into(), body }
    }

    pub fn text(status: u16, line: &str) -> Self {
        Self::new(status, "text/plain; charset=utf-8", format!("{line}\n"))
    }
}

/// What the page is told.
pub(super) struct View<'a> {
    pub pipeline: &'a str,
    pub status: Result<PipelineStatus, String>,
    pub can_pause: bool,
    pub refresh_seconds: u32,
}

impl View<'_> {
    fn code_and_status(&self) -> (u16, Value) {
        match &self.status {
            Ok(status) => (200, json!(status)),
            Err(error) => (503, json!({ "pipeline": self.pipeline, "error": error })),
        }
    }

    pub fn json(&self) -> Reply {
        let (code, status) = self.code_and_status();
        Reply::new(code, "application/json", status.to_string())
    }

    pub fn page(&self) -> Reply {
        let ((code, status), nonce) = (self.code_and_status(), unique_id());
        let given = json!({ "status": status, "canPause": self.can_pause, "refreshSeconds": self.refresh_seconds });
        // Without `<`, no name can end the element that holds it. It goes in last, so that none is taken for a slot.
        let given = given.to_string().replace('<', "\\u003c");
        let page = PAGE.replace("{nonce}", &nonce).replace("{style}", STYLE).replace("{script}", SCRIPT);
        let mut reply = Reply::new(code, "text/html; charset=utf-8", page.replace("{given}", &given));
        let policy = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
             img-src data:; base-uri 'none'; frame-ancestors 'none'"
        );
        reply.headers.push(("content-security-policy", policy));
        reply
    }
}

/// Answers a request to the status function.
pub async fn read_only_reply(pipeline: &Pipeline, method: &str, path: &str) -> Reply {
    let render = match (method, path) {
        ("GET" | "HEAD", "/") => View::page,
        ("GET" | "HEAD", "/status.json") => View::json,
        ("GET" | "HEAD", _) => return Reply::text(404, "there is only / and /status.json"),
        _ => return Reply::text(405, "this page only reads; use `tidegate pause` and `tidegate resume`"),
    };
    let config = &pipeline.config;
    let status = async { status::from_checkpoint(&*wiring::checkpoints(config).await?, &config.id).await };
    let status = status.await.map_err(|error| error.to_string());
    // Each refresh is an invocation, and windows are a minute apart.
    render(&View { pipeline: &config.id, status, can_pause: false, refresh_seconds: 30 })
}
