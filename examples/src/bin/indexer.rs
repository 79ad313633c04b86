//! Counts the words of a topic into a file. However often it is killed, each message counts once, because the counts
//! and the reader's position are saved together.
//!
//! `indexer TOPIC FILE [--follow]` stops at the end of the topic, unless it is to follow it. It needs no async.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use geminga::blocking::Client;
use geminga::{ErrorKind, ReaderOptions, SavedPosition, StartAt};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Index {
    messages: u64,
    words: BTreeMap<String, u64>,
    position: Option<Vec<u8>>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (topic, file, follow) = match &arguments[..] {
        [topic, file] => (topic, Path::new(file), false),
        [topic, file, flag] if flag == "--follow" => (topic, Path::new(file), true),
        _ => return Err("usage: indexer TOPIC FILE [--follow]".into()),
    };
    let mut index = Index::load(file)?;
    let position = index.position.as_deref().map(SavedPosition::from_bytes).transpose()?.unwrap_or_default();

    let (url, _broker) = geminga_examples::service()?;
    let client = Client::new(url)?;
    let reader = client.reader(ReaderOptions::new(topic).start(StartAt::Saved(position)).stop_at_end(!follow))?;
    let mut messages = Vec::new();
    loop {
        let outcome = reader.recv_batch(&mut messages, 100, 1 << 20, Duration::from_millis(200));
        // The position is past these, even if an error came after them.
        if !messages.is_empty() {
            messages.drain(..).for_each(|message| index.add(&String::from_utf8_lossy(message.payload())));
            index.position = Some(reader.position()?.to_bytes());
            index.save(file)?;
            println!("saved {}", index.messages);
        }
        match outcome {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::EndOfTopic => return Ok(client.close()?),
            Err(error) if error.unreadable().is_some() => eprintln!("leaving a message out: {error}"),
            // This includes `Skipped`: retention has removed messages that are not in the index.
            Err(error) => return Err(error.into()),
        }
    }
}

impl Index {
    fn load(file: &Path) -> io::Result<Self> {
        match std::fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    fn add(&mut self, text: &str) {
        self.messages += 1;
        text.split_whitespace().for_each(|word| *self.words.entry(word.to_lowercase()).or_default() += 1);
    }

    /// A rename replaces the whole file or none of it.
    fn save(&self, file: &Path) -> io::Result<()> {
        let draft = file.with_added_extension("new");
        let mut output = std::fs::File::create(&draft)?;
        output.write_all(&serde_json::to_vec(self)?)?;
        output.sync_all()?;
        std::fs::rename(draft, file)
    }
}
