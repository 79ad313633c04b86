//! `geminga broker`.

use std::io;
use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::time::Duration;

use geminga_broker::Broker;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to listen
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:6650")]
    addr: String,
    /// Where the data is kept
    #[arg(long, default_value = ":memory:", value_parser = [":memory:"])]
    db: String,
}

pub(crate) fn run(args: Args) -> ExitCode {
    let Err(error) = serve(&args);
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn serve(args: &Args) -> io::Result<std::convert::Infallible> {
    let broker = Broker::builder().address(args.addr.to_socket_addrs()?.next()).start()?;
    println!("listening on {}", broker.url());
    while broker.is_running() {
        std::thread::sleep(Duration::from_secs(1));
    }
    Err(io::Error::other("the broker has stopped"))
}
