//! What concerns a person at a terminal: escapes, colour, remarks and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Spells out all that a terminal could take for a command, but for tabs and line feeds.
///
/// A character becomes `\u001b`, so JSON stays JSON with the same meaning. A byte that is not UTF-8 becomes `\xff`.
pub(crate) fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            // These turn the direction of the text round.
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if reorders || (character.is_control() && !matches!(character, '\t' | '\n')) {
                text += &format!("\\u{:04x}", u32::from(character));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// The style, if the stream is a terminal and `NO_COLOR` is not set.
pub(crate) fn style(stream: &impl anstream::stream::RawStream, color: AnsiColor) -> Style {
    if AutoStream::choice(stream) == ColorChoice::Never { Style::new() } else { color.on_default().bold() }
}

pub(crate) fn say_error(text: impl Display) {
    say_as("error", AnsiColor::Red, text);
}

pub(crate) fn warn(text: impl Display) {
    say_as("warning", AnsiColor::Yellow, text);
}

/// Writes a line to standard error.
pub(crate) fn say(text: impl Display) {
    _ = Remarks.write(format!("{text}\n").as_bytes());
}

fn say_as(label: &str, color: AnsiColor, text: impl Display) {
    let style = style(&io::stderr(), color);
    _ = io::stderr()
        .write_all(format!("{style}{label}:{style:#} {}\n", escape(text.to_string().as_bytes())).as_bytes());
}

/// Standard error, escaped: what goes there can quote a broker or a payload.
pub(crate) struct Remarks;

impl Write for Remarks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape(bytes).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A bar up to `total`, or else a counter. It shows only if it is `wanted` and standard error is a terminal.
pub(crate) fn progress(wanted: bool, total: Option<u64>, figures: &str) -> ProgressBar {
    if !wanted || !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let shape = if total.is_some() { "{wide_bar} {percent}% {eta} left," } else { "{spinner} {elapsed}," };
    let style = ProgressStyle::with_template(&format!("{shape} {figures}")).expect("the templates are our own");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// As in "1 message" and "2 messages".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_tabs_and_line_feeds_pass() {
        assert_eq!(
            escape("é\t😀\n\x1b[2J\r\x07\x7f\u{9b}\u{202e}".as_bytes()),
            "é\t😀\n\\u001b[2J\\u000d\\u0007\\u007f\\u009b\\u202e"
        );
        assert_eq!(escape(b"a\x9b\xff"), r"a\x9b\xff");
    }
}
