//! The broker through its socket and its controls.

mod consuming;
mod controls;
mod producing;
mod schemas;
mod simulation;
mod transactions;
mod wire;
