//! Typed messages: a consumer reads two versions of an Avro schema as its own, and a generic reader as JSON.

use geminga::runtime::Tokio;
use geminga::schema::Schema;
use geminga::{Client, ConsumerOptions, ReaderOptions, StartAt};
use serde::{Deserialize, Serialize};

mod first {
    #[derive(serde::Serialize, serde::Deserialize)]
    pub(super) struct Greeting {
        pub(super) text: String,
    }
}

/// The second version has one more field, which the first's messages read as `None`.
#[derive(Serialize, Deserialize)]
struct Greeting {
    text: String,
    language: Option<String>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, _broker) = geminga_examples::service()?;
    let client = Client::new(Tokio::current(), url)?;
    let consumer =
        client.typed_consumer(ConsumerOptions::new("typed-greetings", "example"), Schema::<Greeting>::avro()?).await?;
    let producer = client.typed_producer("typed-greetings", Schema::<Greeting>::avro()?).await?;

    let sent = producer.with_schema(Schema::avro()?)?.send(&first::Greeting { text: "hello".into() }).await?;
    let id = sent.id().ok_or("the message has no id")?;
    println!("sent as {id}");
    producer.send(&Greeting { text: "hej".into(), language: Some("sv".into()) }).await?;

    let from_there = ReaderOptions::new("typed-greetings").start(StartAt::Id(id));
    let reader = client.typed_reader(from_there, Schema::<serde_json::Value>::auto()).await?;
    for _ in 0..2 {
        let greeting = consumer.recv().await?;
        let Greeting { text, language } = greeting.value();
        println!("received {text:?} in {language:?}, which was written as {}", reader.recv().await?.value());
        consumer.ack(&greeting)?;
    }
    Ok(client.close().await?)
}
