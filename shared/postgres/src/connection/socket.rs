//! A socket to the server, with TLS negotiated and nothing else said yet.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::tls;
use super::url::{Host, PostgresUrl, SslMode};
use crate::error::{PostgresError, PostgresResult};

const INSIST: &str = "sslmode=require forbids that, and sslmode=disable accepts it";

trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

pub struct Socket {
    io: Box<dyn Io>,
    is_encrypted: bool,
    /// What SCRAM binds a login to: a hash of the server's certificate.
    pub certificate_hash: Option<Vec<u8>>,
}

impl Socket {
    pub async fn open(url: &PostgresUrl, host: &Host, try_tls: bool) -> PostgresResult<Self> {
        let unreachable =
            |cause: io::Error| PostgresError::Unreachable { server: host.to_string(), cause: cause.to_string() };
        let tls_failed = |cause: String| PostgresError::Tls { server: host.to_string(), cause };
        #[cfg(unix)]
        if host.name.starts_with('/') {
            let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
            return Ok(Self::plain(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?));
        }
        let mut tcp = connect_tcp(host).await.map_err(unreachable)?;
        if !try_tls {
            // `prefer` comes here only when its attempt with TLS has failed.
            if url.ssl_mode == SslMode::Prefer {
                warn_once(format!(
                    "connecting to {host} without encryption, because the attempt with TLS failed. {INSIST}"
                ));
            }
            return Ok(Self::plain(tcp));
        }
        match request_tls(&mut tcp).await.map_err(unreachable)? {
            b'S' => {}
            b'N' if url.ssl_mode < SslMode::Require => {
                let message = format!("the connection to {host} is not encrypted, because the server offers no TLS");
                match tcp.peer_addr().is_ok_and(|peer| peer.ip().is_loopback()) {
                    true => tracing::debug!("{message}"),
                    false => warn_once(format!("{message}. {INSIST}")),
                }
                return Ok(Self::plain(tcp));
            }
            b'N' => return Err(tls_failed("the server does not offer TLS".into())),
            _ => return Err(unreachable(io::Error::other("what answers there is not Postgres"))),
        }
        let (stream, certificate_hash) = tls::handshake(url, host, tcp).await.inspect_err(|error| {
            if url.ssl_mode == SslMode::Prefer && matches!(error, PostgresError::Tls { .. }) {
                warn_once(error.to_string());
            }
        })?;
        Ok(Self { io: Box::new(stream), is_encrypted: true, certificate_hash })
    }

    fn plain(io: impl Io + 'static) -> Self {
        Self { io: Box::new(io), is_encrypted: false, certificate_hash: None }
    }

    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }
}

/// A window opens several connections, and `run` many windows.
fn warn_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
        tracing::warn!("{message}");
    }
}

async fn connect_tcp(host: &Host) -> io::Result<TcpStream> {
    let tcp = TcpStream::connect((host.address.as_deref().unwrap_or(&host.name), host.port)).await?;
    tcp.set_nodelay(true)?;
    // A busy server may be silent for long, so only TCP can tell that it is gone.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
    SockRef::from(&tcp).set_tcp_keepalive(&keepalive)?;
    Ok(tcp)
}

async fn request_tls(tcp: &mut TcpStream) -> io::Result<u8> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    tcp.write_all(&request).await?;
    tcp.read_u8().await
}

/// Hands tokio-postgres a [`Socket`] as it is.
pub struct AlreadyNegotiated;

impl TlsConnect<Socket> for AlreadyNegotiated {
    type Stream = Socket;
    type Error = Infallible;
    type Future = Ready<Result<Socket, Infallible>>;

    fn connect(self, socket: Socket) -> Self::Future {
        ready(Ok(socket))
    }
}

impl TlsStream for Socket {
    fn channel_binding(&self) -> ChannelBinding {
        self.certificate_hash.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
