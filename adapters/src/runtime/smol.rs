use std::io;
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use smol::{Async, Executor};

use super::{BoxFuture, Runtime, Socket, Timer};

/// The smol runtime.
#[derive(Clone, Debug)]
pub struct Smol(Option<Weak<Executor<'static>>>);

impl Smol {
    /// Runs the client's tasks on smol's global executor.
    pub fn global() -> Self {
        Self(None)
    }

    /// Runs them on an executor of your own. On the thread that also sends and receives, that is the fastest.
    pub fn on(executor: &Arc<Executor<'static>>) -> Self {
        // The executor owns the client's tasks, so a strong reference from there would keep both alive for ever.
        Self(Some(Arc::downgrade(executor)))
    }
}

impl Runtime for Smol {
    fn timer(&self) -> Box<dyn Timer> {
        Box::new(Alarm { timer: smol::Timer::never(), deadline: None })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        match &self.0 {
            None => smol::spawn(task).detach(),
            Some(executor) => executor.upgrade().map_or((), |executor| executor.spawn(task).detach()),
        }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        smol::unblock(work).detach();
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let stream = Async::<TcpStream>::connect(address).await?;
            stream.get_ref().set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }
}

struct Alarm {
    timer: smol::Timer,
    /// What the timer is set to, until it rings.
    deadline: Option<Instant>,
}

impl Timer for Alarm {
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.deadline.replace(deadline) != Some(deadline) {
            self.timer.set_at(deadline);
        }
        Pin::new(&mut self.timer).poll(cx).map(|_| self.deadline = None)
    }
}
