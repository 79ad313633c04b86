//! `geminga conform`: the command that a conformance harness tests this client through. See `docs/conformance.md`.

mod args;
mod on_loop;
mod on_runtime;
mod poller;
mod security;
mod session;
mod text;
mod values;
mod verbs;

use std::process::ExitCode;

use geminga::{Error, ErrorCode, ErrorKind};

pub(crate) use self::args::Args;
use self::args::{Driver, Verb};
use self::on_loop::OnLoop;
use self::on_runtime::OnRuntime;
use self::session::Session;

type Failure = Box<dyn std::error::Error>;

pub(crate) fn run(args: Args) -> ExitCode {
    let Err(failure) = perform(args) else { return ExitCode::SUCCESS };
    match failure.downcast_ref().and_then(refusal) {
        Some(code) if text::say(format_args!("error={code}")).is_ok() => ExitCode::SUCCESS,
        _ => {
            eprintln!("geminga conform: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn perform(args: Args) -> Result<(), Failure> {
    let open = || -> Result<Box<dyn Session>, Failure> {
        let options = args.client_options()?;
        Ok(match args.runtime {
            Driver::Tokio => Box::new(OnRuntime::tokio(options, &args.security)?),
            Driver::Smol => Box::new(OnRuntime::smol(options, &args.security)?),
            Driver::Loop => Box::new(OnLoop::new(options, &args.security)?),
        })
    };
    match &args.verb {
        Verb::Capabilities => verbs::capabilities(&args),
        Verb::Metadata { topic } => verbs::metadata(&mut *open()?, topic),
        Verb::Produce(produce) => verbs::produce(&mut *open()?, &args, produce),
        Verb::ProduceKeyed(keyed) => verbs::produce_keyed(&mut *open()?, &args, keyed),
        Verb::Fetch(fetch) => verbs::fetch(&mut *open()?, &args, fetch),
        Verb::Consume(consume) => verbs::consume(&mut *open()?, &args, consume),
    }
}

/// The broker's code, unless the client went on trying until a deadline.
fn refusal(error: &Error) -> Option<ErrorCode> {
    error.code().or_else(|| refusal(error.cause().filter(|_| error.kind() != ErrorKind::Timeout)?))
}
