//! A round trip on tokio.

use geminga::runtime::Tokio;
use geminga::{Client, ConsumerOptions, Outgoing};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, _broker) = geminga_examples::service()?;
    let client = Client::new(Tokio::current(), url)?;
    let consumer = client.consumer(ConsumerOptions::new("greetings", "example")).await?;
    let producer = client.producer("greetings").await?;

    let sent = producer.send(Outgoing::new("hello").key("world")).await?;
    println!("sent as {}", sent.id().ok_or("the message has no id")?);

    let message = consumer.recv().await?;
    println!("received {:?}", String::from_utf8_lossy(message.payload()));
    consumer.ack(&message)?;
    Ok(client.close().await?)
}
