//! The replication connection.
//!
//! The frames are `pgwire-replication`'s. Its client is not used, as it always reports a flush
//! position, which makes a synchronous standby, and cannot ask for a keepalive when a read needs one.

use bytes::{BufMut, Bytes};
use pgwire_replication::protocol::framing::{
    MessageReader, write_copy_data, write_password_message, write_query, write_startup_message,
};
use pgwire_replication::protocol::messages::auth;
use pgwire_replication::protocol::{
    BackendMessage, ErrorFields, ReplicationCopyData, parse_auth_request, parse_copy_data,
    unix_to_pg_timestamp,
};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::escape::escape_identifier;
use tokio::io::BufReader;

use super::address::Socket;
use super::{Address, Endpoint};
use crate::builder::Settings;
use crate::error::{Error, Result, of_wire};
use crate::stream::Lsn;

const PROTOCOL_3_0: i32 = 3 << 16;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Walsender {
    socket: BufReader<Box<dyn Socket>>,
    reader: MessageReader,
}

pub(crate) enum Message {
    /// A message of `pgoutput`.
    Data(Bytes),
    /// Every transaction that committed before `decoded` has been sent. PostgreSQL's manual calls
    /// this field the end of WAL, but a logical walsender fills it from `sentPtr`.
    Keepalive { decoded: Lsn, wants_reply: bool },
}

/// Why the replication connection failed, before that is put in terms of the set-up.
enum Failure {
    Server { code: String, message: String },
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Server { code, message } => Self::of_server(&code, &message),
            Failure::Other(error) => error,
        }
    }
}

impl Walsender {
    /// Signs in under the name `slot`, which no `synchronous_standby_names` can list.
    pub(crate) async fn connect(
        settings: &Settings,
        endpoint: &Endpoint,
        slot: &str,
    ) -> Result<Self> {
        let socket = BufReader::with_capacity(BUFFER_BYTES, settings.address.dial(endpoint).await?);
        let mut this = Self { socket, reader: MessageReader::new() };
        let signed_in = this.sign_in(&settings.address, slot).await;
        signed_in.map_err(|failure| explain(failure, settings))?;
        let (silence, patience) =
            (settings.silence_limit().as_millis(), settings.slot_patience().as_millis());
        let common = settings.common_sql();
        let set =
            format!("{common}; SET wal_sender_timeout = {silence}; SET lock_timeout = {patience}");
        this.run(&set).await?;
        Ok(this)
    }

    /// Runs SQL or a command of replication, before the stream has started.
    async fn run(&mut self, statements: &str) -> Result<()> {
        Ok(self.command(statements).await?)
    }

    /// Makes a temporary slot, which waits for every open transaction that has written, and starts
    /// to stream from it.
    pub(crate) async fn start(&mut self, settings: &Settings, slot: &str) -> Result<()> {
        let create = format!(
            "CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'nothing')"
        );
        self.command(&create).await.map_err(|failure| explain(failure, settings))?;
        // An identifier within a literal. The grammar of replication has no backslash escapes.
        let publication = escape_identifier(&settings.publication).replace('\'', "''");
        let options =
            format!("proto_version '1', binary 'true', publication_names '{publication}'");
        self.run(&format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")).await
    }

    /// Cancelling this loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Message> {
        let message = loop {
            match self.read().await? {
                BackendMessage { tag: b'd', payload } => break payload,
                BackendMessage { tag: b'c' | b'C', .. } => {
                    return Err(Error::unavailable("the server ended the stream"));
                }
                _ => {}
            }
        };
        Ok(match parse_copy_data(message).map_err(of_wire)? {
            ReplicationCopyData::XLogData { data, .. } => Message::Data(data),
            ReplicationCopyData::KeepAlive { wal_end, reply_requested, .. } => {
                Message::Keepalive { decoded: Lsn(wal_end.as_u64()), wants_reply: reply_requested }
            }
        })
    }

    /// Lets the slot give up the WAL before `released`.
    ///
    /// Only a walsender with a flush position can be a synchronous standby. The slot needs one, so
    /// it is given and at once withdrawn.
    pub(crate) async fn release(&mut self, released: Lsn) -> Result<()> {
        self.send_status(released, released, false).await?;
        self.send_status(released, Lsn::INVALID, true).await
    }

    /// Says that the client is alive. With `wants_reply`, the server answers with a keepalive.
    pub(crate) async fn report(&mut self, received: Lsn, wants_reply: bool) -> Result<()> {
        self.send_status(received, Lsn::INVALID, wants_reply).await
    }

    async fn send_status(&mut self, written: Lsn, flushed: Lsn, wants_reply: bool) -> Result<()> {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let mut status = vec![b'r'];
        [written, flushed, Lsn::INVALID].into_iter().for_each(|lsn| status.put_u64(lsn.0));
        status.put_i64(unix_to_pg_timestamp(now as i64));
        status.put_u8(wants_reply.into());
        write_copy_data(&mut self.socket, &status).await.map_err(of_wire)
    }

    async fn read(&mut self) -> Result<BackendMessage, Failure> {
        let message = self.reader.read(&mut self.socket).await.map_err(of_wire)?;
        if !message.is_error() {
            return Ok(message);
        }
        let ErrorFields { code, message, .. } = ErrorFields::parse(&message.payload);
        Err(Failure::Server {
            code: code.unwrap_or_default(),
            message: message.unwrap_or_default(),
        })
    }

    async fn command(&mut self, text: &str) -> Result<(), Failure> {
        write_query(&mut self.socket, text).await.map_err(of_wire)?;
        self.ready().await
    }

    /// Waits until the server wants a command, or has begun to stream.
    async fn ready(&mut self) -> Result<(), Failure> {
        while !matches!(self.read().await?.tag, b'Z' | b'W') {}
        Ok(())
    }

    async fn sign_in(&mut self, address: &Address, name: &str) -> Result<(), Failure> {
        let Address { config, user, .. } = address;
        let mut parameters = vec![
            ("user", &user[..]),
            ("database", config.get_dbname().unwrap_or(user)),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", name),
        ];
        parameters.extend(config.get_options().map(|options| ("options", options)));
        write_startup_message(&mut self.socket, PROTOCOL_3_0, &parameters)
            .await
            .map_err(of_wire)?;

        let password = config.get_password().unwrap_or_default();
        let refused = |error: std::io::Error| Error::Refused(format!("SCRAM failed: {error}"));
        let mut scram: Option<ScramSha256> = None;
        loop {
            let request = self.read().await?;
            let answer = match (parse_auth_request(&request.payload).map_err(of_wire)?, &mut scram)
            {
                ((auth::OK, _), None) => return self.ready().await,
                ((auth::CLEARTEXT_PASSWORD, _), None) => [password, b"\0"].concat(),
                ((auth::MD5_PASSWORD, salt), None) => {
                    let salt = salt.try_into().map_err(|_| Error::malformed("salt"))?;
                    (md5_hash(user.as_bytes(), password, salt) + "\0").into_bytes()
                }
                ((auth::SASL, _), None) => {
                    let first =
                        scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    let length = (first.message().len() as u32).to_be_bytes();
                    [SCRAM_SHA_256.as_bytes(), b"\0", &length, first.message()].concat()
                }
                ((auth::SASL_CONTINUE, challenge), Some(scram)) => {
                    scram.update(challenge).map_err(refused)?;
                    scram.message().to_vec()
                }
                ((auth::SASL_FINAL, signature), Some(begun)) => {
                    begun.finish(signature).map_err(refused)?;
                    scram = None;
                    continue;
                }
                _ => {
                    return Err(Error::Refused("its way to sign in is not supported".into()).into());
                }
            };
            write_password_message(&mut self.socket, &answer).await.map_err(of_wire)?;
        }
    }
}

/// Asking the server what it lacks would misjudge services that grant replication by other means.
fn explain(failure: Failure, settings: &Settings) -> Error {
    let Failure::Server { code, message } = &failure else { return failure.into() };
    let raise = |setting: &str| {
        let remedy =
            format!("ALTER SYSTEM SET {setting} = 30; -- or enough for each process; then restart");
        Error::setup(message, remedy)
    };
    match &code[..] {
        "42501" => {
            let role = escape_identifier(&settings.address.user);
            Error::setup(message, format!("ALTER ROLE {role} REPLICATION;"))
        }
        "53300" if message.contains("max_wal_senders") => raise("max_wal_senders"),
        "53400" => raise("max_replication_slots"),
        "55000" if message.contains("max_replication_slots") => raise("max_replication_slots"),
        "55P03" => Error::unavailable(format_args!(
            "a new slot waits for each transaction that has written, and one stayed open for {:?}",
            settings.slot_patience()
        )),
        _ => failure.into(),
    }
}
