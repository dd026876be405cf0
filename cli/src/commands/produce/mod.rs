//! `steady produce`: its flags, and the producer that they describe.

mod encode;
mod feed;
mod fields;
mod input;
mod outcomes;
mod queue;
mod records;
mod retention;
mod source_size;
mod transaction;

use steady_kafka::{Compression, Producer, Role};

use self::feed::Feed;
pub use self::feed::drain;
use self::records::Records;
use crate::connection::Connection;
use crate::exit::Result;
use crate::signal::Stop;

const EXAMPLES: &str = r"Input:
  A line ends with LF or CRLF, or with what -D gives, and the last one needs no ending. An empty
  line is a record with an empty value. A byte order mark is dropped, and UTF-16 that has one
  becomes UTF-8. A line that cannot be sent is named on stderr, the others go on, and the exit
  code is 1. A FILE, or stdin with --whole, is one record of exactly its bytes.

Examples:
  echo 'order 1' | steady produce -b localhost:9092 -t orders
  steady produce -b localhost:9092 -t orders -K '\t' -z zstd --report < orders.tsv
  steady produce -b localhost:9092 -t images -k logo logo.png
  steady produce -F client.properties -t orders --json < orders.jsonl
  steady produce -F client.properties -t orders --value-schema latest < values.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    fields: fields::Args,

    /// Compress batches with this codec
    #[arg(short = 'z', long, value_name = "CODEC", ignore_case = true)]
    compression: Option<Codec>,

    /// Print `stored PARTITION OFFSET`, `not-stored REASON` or `unknown REASON` for each record
    #[arg(long)]
    report: bool,

    /// Stop a partition at its first failed record, and everything at a line that is not valid
    #[arg(long)]
    gapless: bool,

    /// Make the input one transaction: committed at its end, and else aborted
    #[arg(long, value_name = "ID", conflicts_with = "gapless")]
    transactional_id: Option<String>,

    /// Exit after N records, and leave the rest of the input
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    schemas: encode::Args,
}

/// The values of `-z`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::None,
            Codec::Gzip => Self::Gzip,
            Codec::Snappy => Self::Snappy,
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd,
        }
    }
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let encoder = self.schemas.encoder(
            &self.connection,
            &self.fields.topic,
            self.fields.has_keys(),
            self.input.max_line_bytes,
        )?;
        // A word that was meant for -X is refused there, before it is taken for a file's name.
        drop(self.connection.builder()?);
        let input = self.input.check(&self.fields)?;
        // The flag takes the place of a `transactional.id` property, which the check would refuse.
        let role = self.transactional_id.is_none().then_some(Role::Producer);
        let connecting = async {
            let client = self.connection.connect_for(role.as_slice()).await?;
            encoder.prepare(&client).await.map(|()| client)
        };
        let Some(client) = stop.or(connecting).await.transpose()? else {
            return Err(stop.cut_short(input.how_far(0)));
        };
        let mut builder = Producer::builder(&client);
        if let Some(codec) = self.compression {
            builder = builder.compression(codec.into());
        }
        if self.gapless {
            builder = builder.gapless(true);
        }
        let feed = Feed {
            records: Records::new(self.fields, encoder, &input, self.count, &client),
            input,
            report: self.report,
            gapless: self.gapless,
        };
        match self.transactional_id {
            Some(id) => feed.transact(builder, id, stop).await,
            None => feed.send(&builder.build()?, stop).await,
        }
    }
}
