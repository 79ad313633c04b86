//! Stands in for TLS in a build without it. Its types have no values.

use std::io::{self, IoSlice};

use mio::net::TcpStream;

pub(crate) enum Acceptor {}

impl Acceptor {
    pub(super) fn accept(&self) -> io::Result<Session> {
        match *self {}
    }
}

pub(super) enum Session {}

impl Session {
    pub(super) fn read(&mut self, _: &mut TcpStream, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }

    pub(super) fn write(&mut self, _: &mut TcpStream, _: &[IoSlice<'_>]) -> io::Result<usize> {
        match *self {}
    }

    pub(super) fn flush(&mut self, _: &mut TcpStream) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn close(&mut self, _: &mut TcpStream) {
        match *self {}
    }
}
