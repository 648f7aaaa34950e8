//! The body of a list or a watch. Its limits are on silence, so a long one that keeps coming is not cut off.

use std::pin::Pin;
use std::time::Duration;

use futures_util::{AsyncBufRead, AsyncBufReadExt};
use kube::Client;
use tokio::time::{Instant, timeout_at};

use crate::problem::{Problem, call};

pub(super) struct Answer {
    verb: &'static str,
    body: Pin<Box<dyn AsyncBufRead + Send>>,
}

impl Answer {
    /// Sends a request, and waits up to `limit` for the server to accept it.
    pub async fn to(
        client: &Client,
        verb: &'static str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        limit: Duration,
    ) -> Result<Self, Problem> {
        let sending = async { client.request_stream(request.map_err(kube::Error::BuildRequest)?).await };
        Ok(Self { verb, body: Box::pin(call(verb, limit, sending).await?) })
    }

    /// The next whole line, or none at the end. Silence counts from `quiet_until`, and may last for `limit`.
    pub async fn next_line(
        &mut self,
        quiet_until: Instant,
        limit: Duration,
    ) -> Result<Option<Vec<u8>>, Problem> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let chunk = self.fill(quiet_until, limit).await?;
            if chunk.is_empty() {
                return Ok(None);
            }
            let length = chunk.iter().position(|&byte| byte == b'\n').map_or(chunk.len(), |end| end + 1);
            line.extend_from_slice(&chunk[..length]);
            self.body.consume_unpin(length);
        }
        Ok(Some(line))
    }

    /// All of the body, unless it pauses for longer than `limit`.
    pub async fn read_to_end(mut self, limit: Duration) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        loop {
            let chunk = self.fill(Instant::now(), limit).await?;
            let length = chunk.len();
            if length == 0 {
                return Ok(bytes);
            }
            bytes.extend_from_slice(chunk);
            self.body.consume_unpin(length);
        }
    }

    async fn fill(&mut self, quiet_until: Instant, limit: Duration) -> Result<&[u8], Problem> {
        match timeout_at(quiet_until.max(Instant::now()) + limit, self.body.fill_buf()).await {
            Ok(chunk) => chunk.map_err(|error| Problem::new(self.verb, &kube::Error::ReadEvents(error))),
            Err(_) => Err(Problem::timeout(self.verb, "the connection to the API server has gone silent")),
        }
    }
}
