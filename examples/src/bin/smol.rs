//! A round trip on smol.

use geminga::runtime::Smol;
use geminga::{Client, ConsumerOptions, Outgoing};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, _broker) = geminga_examples::service()?;
    smol::block_on(round_trip(Client::new(Smol::global(), url)?))
}

async fn round_trip(client: Client) -> Result<(), Box<dyn std::error::Error>> {
    let consumer = client.consumer(ConsumerOptions::new("greetings", "example")).await?;
    let producer = client.producer("greetings").await?;

    let sent = producer.send(Outgoing::new("hello").key("world")).await?;
    println!("sent as {}", sent.id().ok_or("the message has no id")?);

    let message = consumer.recv().await?;
    println!("received {:?}", String::from_utf8_lossy(message.payload()));
    consumer.ack(&message)?;
    Ok(client.close().await?)
}
