//! Compiles every Rust snippet of `README.md` and `docs/`, each as the body of an async function that can use all of
//! `geminga`. An error's place in `snippets.rs` is under a name that gives the page and the line.

#![cfg(test)]
#![allow(dead_code, unused_variables, reason = "the snippets are compiled and not run")]

use std::time::Duration;

use geminga::runtime::Tokio;
use geminga::*;
use geminga_broker::Broker;

macro_rules! snippet {
    ($name:ident, ($($given:tt)*) { $($body:tt)* }) => {
        async fn $name($($given)*) -> Result<(), Box<dyn std::error::Error>> {
            $($body)*
            Ok(())
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/snippets.rs"));

/// What the pages call "your code".
async fn place_order(url: &str, order: &str) -> Result<(), Error> {
    Client::new(Tokio::current(), url)?.producer("orders").await?.send(order).await?;
    Ok(())
}

#[test]
fn the_readme_and_the_manual_have_snippets() {
    let code = include_str!(concat!(env!("OUT_DIR"), "/snippets.rs"));
    assert!(code.contains("snippet!(readme_line_") && code.matches("snippet!(").count() >= 15);
}
