//! The program that `packages --full` builds outside the checkout.

use geminga::runtime::{Smol, Tokio};
use geminga::{Client, ConsumerOptions, Error};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("PULSAR_SERVICE_URL")?;
    let tokio = tokio::runtime::Runtime::new()?;
    tokio.block_on(async { round_trip(Client::new(Tokio::current(), &url)?, "tokio").await })?;
    Ok(smol::block_on(round_trip(Client::new(Smol::global(), &url)?, "smol"))?)
}

async fn round_trip(client: Client, text: &str) -> Result<(), Error> {
    let consumer = client.consumer(ConsumerOptions::new("greetings", text)).await?;
    client.producer("greetings").await?.send(text).await?;
    let message = consumer.recv().await?;
    assert_eq!(message.payload(), text.as_bytes());
    consumer.ack(&message)?;
    client.close().await
}
