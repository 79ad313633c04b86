//! The results of a run, as text, JSON or JUnit XML.

use std::fmt::Write as _;
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Junit,
}

pub(crate) struct Report {
    /// `check-client` or `check-broker`.
    pub(crate) suite: &'static str,
    /// The client's name, or the broker's URL.
    pub(crate) subject: String,
    /// Shown only if something failed, so that green reports of different brokers are alike.
    pub(crate) broker_version: Option<String>,
    pub(crate) rows: Vec<Row>,
    pub(crate) time: Duration,
}

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) about: &'static str,
    pub(crate) verdict: Verdict,
    pub(crate) time: Duration,
}

pub(crate) enum Verdict {
    Passed,
    /// `rerun` is the command line that runs this check alone.
    Failed {
        expected: String,
        seen: String,
        rerun: String,
    },
    NotApplicable(String),
}

impl Report {
    /// A run that checked nothing is no success.
    pub(crate) fn is_success(&self) -> bool {
        let [passed, failed, _] = self.counts();
        passed > 0 && failed == 0
    }

    pub(crate) fn render(&self, format: Format) -> String {
        match format {
            Format::Text => self.rows.iter().map(Row::line).collect::<String>() + &self.summary(),
            Format::Json => format!("{:#}\n", self.json()),
            Format::Junit => self.junit(),
        }
    }

    /// What follows the rows in the text form.
    pub(crate) fn summary(&self) -> String {
        let mut text = String::new();
        for row in &self.rows {
            if let Verdict::Failed { expected, seen, rerun } = &row.verdict {
                let (name, about) = (&row.name, row.about.trim());
                let _ = write!(
                    text,
                    "\n{name}: {about}\n  expected: {expected}\n  seen:     {seen}\n  alone:    {rerun}\n"
                );
            }
        }
        if let Some(version) = self.version_to_show() {
            let _ = write!(text, "\nThe broker is {version}.\n");
        }
        let [passed, failed, skipped] = self.counts();
        let (subject, seconds) = (&self.subject, self.time.as_secs_f64());
        let _ = write!(
            text,
            "\n{subject}: {passed} passed, {failed} failed, {skipped} not applicable, in {seconds:.1} s\n"
        );
        if passed + failed == 0 {
            text.push_str("Nothing was checked, so the run fails.\n");
        }
        text
    }

    fn counts(&self) -> [usize; 3] {
        let mut counts = [0; 3];
        for row in &self.rows {
            counts[match row.verdict {
                Verdict::Passed => 0,
                Verdict::Failed { .. } => 1,
                Verdict::NotApplicable(_) => 2,
            }] += 1;
        }
        counts
    }

    fn version_to_show(&self) -> Option<&str> {
        self.broker_version.as_deref().filter(|_| self.counts()[1] > 0)
    }

    fn json(&self) -> Value {
        let check = |row: &Row| {
            let mut check = match &row.verdict {
                Verdict::Passed => json!({"result": "passed"}),
                Verdict::Failed { expected, seen, rerun } => {
                    json!({"result": "failed", "expected": expected, "seen": seen, "rerun": rerun})
                }
                Verdict::NotApplicable(reason) => json!({"result": "not applicable", "reason": reason}),
            };
            check["name"] = json!(row.name);
            check["about"] = json!(row.about.trim());
            check["seconds"] = json!(row.time.as_millis() as f64 / 1000.0);
            check
        };
        let [passed, failed, skipped] = self.counts();
        json!({
            "suite": self.suite,
            "subject": self.subject,
            "broker_version": self.version_to_show(),
            "success": self.is_success(),
            "passed": passed,
            "failed": failed,
            "not_applicable": skipped,
            "checks": self.rows.iter().map(check).collect::<Value>(),
        })
    }

    fn junit(&self) -> String {
        let [_, failed, skipped] = self.counts();
        let (suite, subject, tests, time) = (self.suite, xml(&self.subject), self.rows.len(), self.time.as_secs_f64());
        let mut text = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{suite} {subject}\" tests=\"{tests}\" \
             failures=\"{failed}\" errors=\"0\" skipped=\"{skipped}\" time=\"{time:.3}\">\n"
        );
        let broker = self.version_to_show().map_or(String::new(), |version| format!("\nbroker: {version}"));
        for row in &self.rows {
            let inner = match &row.verdict {
                Verdict::Passed => String::new(),
                Verdict::NotApplicable(reason) => format!("<skipped message=\"{}\"/>", xml(reason)),
                Verdict::Failed { expected, seen, rerun } => {
                    let detail = xml(&format!("expected: {expected}\nseen: {seen}\nalone: {rerun}{broker}"));
                    format!("<failure message=\"{}\">{detail}</failure>", xml(row.about.trim()))
                }
            };
            let (name, time) = (&row.name, row.time.as_secs_f64());
            let _ = writeln!(
                text,
                "  <testcase classname=\"{suite}\" name=\"{name}\" time=\"{time:.3}\">{inner}</testcase>"
            );
        }
        text + "</testsuite>\n"
    }
}

impl Row {
    pub(crate) fn line(&self) -> String {
        match &self.verdict {
            Verdict::Passed => format!("passed  {}\n", self.name),
            Verdict::Failed { .. } => format!("FAILED  {}\n", self.name),
            Verdict::NotApplicable(reason) => format!("n/a     {} ({reason})\n", self.name),
        }
    }
}

/// XML 1.0 has no way to write most control characters, and a client may print any.
fn xml(text: &str) -> String {
    let escape = |character: char| match character {
        '&' | '<' | '>' | '"' => format!("&#{};", u32::from(character)),
        '\n' | '\t' | ' '..='\u{fffd}' | '\u{10000}'.. => character.into(),
        _ => character.escape_unicode().to_string(),
    };
    text.chars().map(escape).collect()
}
