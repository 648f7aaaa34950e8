//! The two commands of an exchange, on a blocking connection.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{
    Client, Connection, ConnectionAddr, InfoDict, IntoConnectionInfo, RedisError, RedisResult, Script,
};

use super::record::{Place, Snapshot, Writes};
use super::{RemoteId, password};
use crate::config::StoreUrl;
use crate::model::{Instant, Printable, Scope, nanos, truncated};

/// For connecting, and for each answer.
const TIMEOUT: Duration = Duration::from_secs(2);

/// KEYS are the header, the turn, then the records. ARGV are the header as it was read, the new header, this
/// process, for how many milliseconds it asks for the turn, then each record's value and milliseconds to live.
///
/// A process that is far from the server would lose every race to those nearby, so after some losses it asks
/// for the turn: the others then fail until it has committed, or for a moment at most.
static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        r"
        local turn = redis.call('GET', KEYS[2])
        if turn and turn ~= ARGV[3] then return 0 end
        if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
            if ARGV[4] ~= '0' then redis.call('SET', KEYS[2], ARGV[3], 'PX', ARGV[4]) end
            return 0
        end
        redis.call('SET', KEYS[1], ARGV[2])
        if turn then redis.call('DEL', KEYS[2]) end
        for i = 3, #KEYS do
            local value, life = ARGV[2 * i - 1], ARGV[2 * i]
            if value == '' then redis.call('DEL', KEYS[i]) else redis.call('SET', KEYS[i], value, 'PX', life) end
        end
        return 1
        ",
    )
});

pub(super) struct Server {
    url: StoreUrl,
    quota: String,
    connection: Option<Connection>,
    /// The password that was last used, to keep it out of errors.
    password: Option<String>,
    /// The server has refused `INFO` on this connection.
    denies_info: bool,
}

impl Server {
    pub fn new(url: &StoreUrl, quota: &str) -> Self {
        Self { url: url.clone(), quota: quota.into(), connection: None, password: None, denies_info: false }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn read(&mut self, places: &[Place]) -> Result<Snapshot, String> {
        let mut keys = vec![self.key("all")];
        keys.extend(places.iter().map(|place| self.key_of(place)));
        let ((seconds, micros), values): ((u64, u64), Vec<Option<Vec<u8>>>) = self
            .run(|connection| redis::pipe().atomic().cmd("TIME").cmd("MGET").arg(&keys).query(connection))?;
        let evicted_keys = if values.contains(&None) { self.evicted_keys()? } else { None };
        let mut values = values.into_iter();
        Ok(Snapshot {
            time: Instant::MIN + Duration::from_secs(seconds) + Duration::from_micros(micros),
            header: values.next().flatten(),
            records: places.iter().cloned().zip(values).collect(),
            evicted_keys,
        })
    }

    /// How many keys the server has evicted since it started, unless it will not say.
    fn evicted_keys(&mut self) -> Result<Option<u64>, String> {
        if self.denies_info {
            return Ok(None);
        }
        let info =
            self.run(|connection| match redis::cmd("INFO").arg("stats").query::<InfoDict>(connection) {
                Err(refusal) if refusal.code().is_some() => Ok(None),
                answer => answer.map(Some),
            })?;
        if info.is_none() {
            self.denies_info = true;
            let quota = Printable(&self.quota);
            tracing::warn!(%quota, store = %self.url, "the store refuses INFO, so keys that it evicts go unnoticed");
        }
        Ok(info.and_then(|info| info.get("evicted_keys")))
    }

    /// False if another process came first.
    pub fn commit(
        &mut self,
        read: &Snapshot,
        writes: &Writes,
        me: RemoteId,
        turn: Duration,
    ) -> Result<bool, String> {
        let mut call = COMMIT.prepare_invoke();
        call.key(self.key("all")).key(self.key("turn"));
        call.arg(read.header.as_deref().unwrap_or_default())
            .arg(&writes.header)
            .arg(me)
            .arg(nanos(turn) / 1_000_000);
        for (place, bytes, life) in &writes.records {
            call.key(self.key_of(place)).arg(bytes).arg(nanos(*life) / 1_000_000 + 1);
        }
        self.run(|connection| call.invoke(connection))
    }

    fn key(&self, kind: &str) -> String {
        format!("paceline:{kind}:{}", self.quota)
    }

    /// The name's length tells where it ends, whatever it and the subject hold.
    fn key_of(&self, (scope, text): &Place) -> String {
        let kind = if *scope == Scope::Key { "key" } else { "group" };
        format!("paceline:{kind}:{}:{}:{text}", self.quota.len(), self.quota)
    }

    /// Any error drops the connection, since an answer may still be on its way.
    fn run<Value>(
        &mut self,
        command: impl FnOnce(&mut Connection) -> RedisResult<Value>,
    ) -> Result<Value, String> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let client = self.client()?;
                self.denies_info = false;
                connect(&client).map_err(|error| self.without_password(&error))?
            }
        };
        let value = command(&mut connection).map_err(|error| self.without_password(&error))?;
        self.connection = Some(connection);
        Ok(value)
    }

    /// A password in the URL goes before one from the environment.
    fn client(&mut self) -> Result<Client, String> {
        let info = self.url.expose().into_connection_info().map_err(|error| self.without_password(&error))?;
        let mut settings = info.redis_settings().clone();
        if settings.password().is_none()
            && let Some(password) = password::from_environment(&self.quota)?
        {
            settings = settings.set_password(password);
        }
        self.password = settings.password().filter(|password| !password.is_empty()).map(String::from);
        Client::open(info.set_redis_settings(settings)).map_err(|error| self.without_password(&error))
    }

    /// A server repeats the arguments of a command that it does not know, AUTH's too.
    fn without_password(&self, error: &RedisError) -> String {
        let text =
            self.password.iter().fold(error.to_string(), |text, password| text.replace(password, "***"));
        Printable(truncated(&text, 300)).to_string()
    }
}

fn connect(client: &Client) -> RedisResult<Connection> {
    if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
        // It fails if the program has chosen a provider already, and then that one is used.
        #[allow(deprecated, reason = "ring is the provider that needs no CMake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    let connection = client.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    connection.set_write_timeout(Some(TIMEOUT))?;
    Ok(connection)
}
