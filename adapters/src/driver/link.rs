//! The task that moves one link's bytes.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};
use geminga_core::{Dial, Error, ErrorKind, Inbound, LinkId, Transmit};

use super::Driver;
use crate::runtime::Socket;

pub(super) fn run(driver: Arc<Driver>, dial: Dial) -> impl Future<Output = ()> {
    let mut ending = Ending { driver, link: dial.link(), error: None };
    async move {
        let result = serve(&ending.driver, &dial).await;
        ending.set(result);
    }
}

async fn serve(driver: &Arc<Driver>, dial: &Dial) -> Result<(), Error> {
    let (link, mut connecting) = (dial.link(), pin!(driver.connect(dial.address(), dial.server_name())));
    let socket = poll_fn(|cx| {
        match driver.with(|state, _| state.links.get_mut(&link).map(|own| own.waker = Some(cx.waker().clone()))) {
            Some(()) => connecting.as_mut().poll(cx).map(Some),
            None => Poll::Ready(None),
        }
    });
    let Some(socket) = socket.await.transpose()? else { return Ok(()) };
    let _session = driver.security.begin(link);
    driver.with(|state, clock| state.core.handle_connected(clock, link));
    let mut pump =
        Pump { driver, link, socket, inbound: Inbound::new(dial), transmit: Transmit::new(), writing: false };
    Ok(poll_fn(|cx| pump.poll(cx)).await?)
}

/// Tells the core that the link is over, however its task ends.
struct Ending {
    driver: Arc<Driver>,
    link: LinkId,
    error: Option<Error>,
}

impl Ending {
    fn set(&mut self, result: Result<(), Error>) {
        self.error = result.err();
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let error =
            self.error.take().unwrap_or_else(|| Error::new(ErrorKind::Connection, "the connection's task was stopped"));
        self.driver.with(|state, clock| state.core.handle_closed(clock, self.link, error));
    }
}

/// Reads and writes in turn, and neither ever waits for the other.
struct Pump<'a> {
    driver: &'a Arc<Driver>,
    link: LinkId,
    socket: Box<dyn Socket>,
    inbound: Inbound,
    transmit: Transmit,
    /// Whether output was taken and is not yet written and flushed.
    writing: bool,
}

impl Pump<'_> {
    /// Is ready with `Ok` once the core has closed the link.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut can_read, mut can_write, mut written) = (true, true, false);
        for round in 1.. {
            if !self.pull(cx, std::mem::take(&mut written), round < ROUNDS) {
                return Poll::Ready(Ok(()));
            }
            if round == ROUNDS {
                cx.waker().wake_by_ref();
                break;
            }
            if self.writing && can_write {
                written = self.write(cx)?.is_ready();
                (can_write, self.writing) = (written, !written);
            }
            can_read = can_read && self.read(cx)?.is_ready();
            if !written && !can_read {
                break;
            }
        }
        Poll::Pending
    }

    /// Takes the next output if the last is gone, and leaves a waker for more. Gives whether the link is still open.
    fn pull(&mut self, cx: &Context<'_>, written: bool, more: bool) -> bool {
        self.driver.with(|state, clock| {
            state.line.turns_taken = 0;
            if written {
                state.core.handle_written(clock, self.link);
            }
            let Some(own) = state.links.get_mut(&self.link) else { return false };
            if more && own.has_output && !self.writing {
                self.writing = state.core.poll_transmit(clock, self.link, &mut self.transmit);
                own.has_output = self.writing;
            }
            match &mut own.waker {
                Some(waker) => waker.clone_from(cx.waker()),
                none => *none = Some(cx.waker().clone()),
            }
            true
        })
    }

    fn write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.transmit.is_empty() {
            let write = |slices: &[io::IoSlice<'_>]| match Pin::new(&mut self.socket).poll_write_vectored(cx, slices) {
                Poll::Ready(Ok(0)) => Err(Some(io::ErrorKind::WriteZero.into())),
                Poll::Ready(result) => result.map_err(Some),
                Poll::Pending => Err(None),
            };
            if let Err(error) = self.transmit.write_with(write) {
                return error.map_or(Poll::Pending, |error| Poll::Ready(Err(self.explain(cx, error))));
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let count = ready!(Pin::new(&mut self.socket).poll_read(cx, self.inbound.buffer()))?;
        if count == 0 {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed the connection")));
        }
        let input = self.inbound.filled(count);
        self.driver.with(|state, clock| {
            // This task pulls again before it sleeps, so what the input sets off need not wake it.
            state.links.get_mut(&self.link).map(|own| own.waker.take());
            state.core.handle_input(clock, input);
        });
        Poll::Ready(Ok(()))
    }

    /// What the peer sent before it hung up, receipts or a refusal, must not be lost to a failed write.
    fn explain(&mut self, cx: &mut Context<'_>, error: io::Error) -> io::Error {
        for _ in 0..ROUNDS {
            if !matches!(self.read(cx), Poll::Ready(Ok(()))) {
                break;
            }
        }
        error
    }
}

/// How many reads and writes the task makes before it lets others run.
const ROUNDS: u32 = 16;
