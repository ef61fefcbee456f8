//! Answers a window's requests as Postgres did when it was recorded.
//!
//! Requests may come in another order. One that is repeated gets its recorded answers in turn, and then the last again.
//! One that was never recorded fails the case.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::recording::Exchange;

/// AuthenticationOk and ReadyForQuery.
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";
/// One row of one JSON column, which holds `false`.
const FALSE: &[u8] = b"T\0\0\0\x1a\0\x01a\0\0\0\0\0\0\0\0\0\0\x72\xff\xff\xff\xff\xff\xff\0\0\
                       D\0\0\0\x0f\0\x01\0\0\0\x05falseC\0\0\0\x0dSELECT 1\0Z\0\0\0\x05I";

pub struct Player {
    listener: TcpListener,
}

impl Player {
    pub async fn new() -> Self {
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap() }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/app?slot=s&publication=p&sslmode=disable", self.listener.local_addr().unwrap())
    }

    /// Serves `exchanges` until `window` ends.
    pub async fn play<T>(&self, exchanges: Vec<Exchange>, window: impl Future<Output = T>) -> T {
        let answers = Arc::new(Answers::new(exchanges).await);
        let mut sessions = JoinSet::new();
        let mut window = Box::pin(window);
        loop {
            tokio::select! {
                accepted = self.listener.accept() => drop(sessions.spawn(serve(accepted.unwrap().0, answers.clone()))),
                outcome = &mut window => {
                    let unknown = answers.unknown.lock().unwrap().clone();
                    assert!(unknown.is_empty(), "not recorded; run tests/fixtures/recorded/generate: {unknown:#?}");
                    return outcome;
                }
            }
        }
    }
}

async fn serve(mut client: TcpStream, answers: Arc<Answers>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let _startup = read_sized(&mut client).await?;
    client.write_all(WELCOME).await?;
    let mut prepared = Prepared::new();
    loop {
        let request = Request::read(&mut client, &mut prepared).await?;
        let Some(answer) = answers.take(request) else { return Ok(()) };
        client.write_all(&answer).await?;
    }
}

struct Answers {
    recorded: Mutex<HashMap<Request, VecDeque<Bytes>>>,
    unknown: Mutex<Vec<Request>>,
}

impl Answers {
    async fn new(exchanges: Vec<Exchange>) -> Self {
        let mut recorded = HashMap::<_, VecDeque<_>>::new();
        let mut prepared = Prepared::new();
        for Exchange { request, answer } in exchanges {
            let request = Request::read(&mut &request[..], &mut prepared).await.unwrap();
            recorded.entry(request).or_default().push_back(answer.into());
        }
        Self { recorded: Mutex::new(recorded), unknown: Mutex::default() }
    }

    fn take(&self, request: Request) -> Option<Bytes> {
        // A load asks on a timer whether anyone waits for its lock, so a recording may lack that. Nobody did.
        if request.sql.contains("pg_blocking_pids") {
            return Some(Bytes::from_static(FALSE));
        }
        let mut recorded = self.recorded.lock().unwrap();
        let Some(answers) = recorded.get_mut(&request) else {
            self.unknown.lock().unwrap().push(request);
            return None;
        };
        if answers.len() > 1 { answers.pop_front() } else { answers.front().cloned() }
    }
}

/// The SQL of each statement, by its name.
type Prepared = HashMap<Vec<u8>, String>;

/// A simple query, or an extended one up to its Sync, without what differs between two runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Request {
    /// Of its messages.
    tags: String,
    sql: String,
    parameters: Bytes,
}

impl Request {
    async fn read(input: &mut (impl AsyncRead + Unpin), prepared: &mut Prepared) -> io::Result<Self> {
        let mut request = Self::default();
        while !request.tags.ends_with(['Q', 'S']) {
            let tag = char::from(input.read_u8().await?);
            let body = read_sized(input).await?;
            let fields: Vec<_> = body.splitn(3, |&byte| byte == 0).collect();
            match (tag, &fields[..]) {
                // A stream's status, or a goodbye.
                ('d' | 'X', _) => continue,
                ('Q', [sql, ..]) => request.sql = on_one_line(sql),
                ('P', [statement, sql, ..]) => {
                    request.sql = on_one_line(sql);
                    prepared.insert(statement.to_vec(), request.sql.clone());
                }
                ('B', [_portal, statement, parameters]) => {
                    request.sql = prepared[*statement].clone();
                    request.parameters = Bytes::copy_from_slice(parameters);
                }
                _ => {}
            }
            request.tags.push(tag);
        }
        // It names the sessions by the checkpoint's owner, which is random.
        if request.sql.contains("pg_terminate_backend") {
            request.parameters.clear();
        }
        Ok(request)
    }
}

fn on_one_line(sql: &[u8]) -> String {
    String::from_utf8_lossy(sql).split_whitespace().collect::<Vec<_>>().join(" ")
}

async fn read_sized(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut body = vec![0; input.read_u32().await? as usize - 4];
    input.read_exact(&mut body).await?;
    Ok(body)
}
