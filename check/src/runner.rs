//! Picks checks, runs them side by side, and reports.

use std::io::Write as _;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;
use std::{fs, thread};

use crate::outcome::{Outcome, Stop, failed};
use crate::relay::locked;
use crate::report::{Format, Report, Row, Verdict};

/// One named check. `C` is what it is given to work with.
pub(crate) struct Case<C> {
    module: &'static str,
    function: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(&C) -> Outcome,
}

/// Declares a module's checks, which take the parent module's `Context`, as `CASES`.
///
/// A check's name is its module and function; its doc comment is its claim.
macro_rules! cases {
    ($($(#[doc = $about:literal])+ fn $name:ident($argument:ident: &$context:ty) -> $outcome:ty $body:block)*) => {
        pub(super) const CASES: &[$crate::runner::Case<super::Context>] = &[$(
            $crate::runner::Case::new(module_path!(), stringify!($name), concat!($($about),+), $name)
        ),*];

        $(fn $name($argument: &$context) -> $outcome $body)*
    };
}
pub(crate) use cases;

impl<C> Case<C> {
    pub(crate) const fn new(
        module: &'static str,
        function: &'static str,
        about: &'static str,
        run: fn(&C) -> Outcome,
    ) -> Self {
        Self { module, function, about, run }
    }

    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.module.rsplit(':').next().unwrap_or_default(), self.function).replace('_', "-")
    }

    /// A restart disturbs every other check.
    fn runs_alone(&self) -> bool {
        self.module.ends_with("::restart")
    }
}

/// Which checks to run, and how to report them.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct RunOptions {
    /// Run only this check, or this group of checks (the part before the slash); can be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Leave out this check or group; can be repeated
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Print the checks and what each claims, and run nothing
    #[arg(long)]
    pub(crate) list: bool,
    /// The form of the report on standard output
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Also write the report to this file as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the report to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How many checks run at once [default: 4 for a client, 12 for a broker]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

/// What is known about a run before it starts.
pub(crate) struct Plan<C: 'static> {
    pub(crate) suite: &'static str,
    pub(crate) cases: Vec<&'static Case<C>>,
    pub(crate) default_jobs: usize,
    /// The words of this run's command line that stand before and after `--only NAME`.
    pub(crate) rerun: (Vec<String>, Vec<String>),
}

impl RunOptions {
    pub(crate) fn select<C>(&self, groups: &[&'static [Case<C>]]) -> Outcome<Vec<&'static Case<C>>> {
        let all = || groups.iter().copied().flatten();
        let names = |pattern: &String, case: &Case<C>| {
            case.name().strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if let Some(unknown) =
            self.only.iter().chain(&self.skip).find(|pattern| !all().any(|case| names(pattern, case)))
        {
            return Err(failed("the name of a check or a group (see --list)", unknown));
        }
        let wanted = |case: &Case<C>| self.only.is_empty() || self.only.iter().any(|pattern| names(pattern, case));
        Ok(all().filter(|case| wanted(case) && !self.skip.iter().any(|pattern| names(pattern, case))).collect())
    }

    /// Runs the plan. `attempt` sets one check up, runs it and clears up after it.
    pub(crate) fn run<C>(
        &self,
        plan: &Plan<C>,
        subject: String,
        attempt: impl Fn(&Case<C>) -> Outcome + Sync,
    ) -> Report {
        let started = Instant::now();
        let rows = Mutex::new(Vec::new());
        for alone in [false, true] {
            let queue = Mutex::new(plan.cases.iter().enumerate().filter(|(_, case)| case.runs_alone() == alone));
            let next = || locked(&queue).next();
            let work = || {
                while let Some((place, case)) = next() {
                    let row = judge(plan, case, &attempt);
                    if matches!(self.format, Format::Text) {
                        print(&row.line());
                    }
                    locked(&rows).push((place, row));
                }
            };
            let jobs = if alone { 1 } else { self.jobs.map_or(plan.default_jobs, NonZeroUsize::get) };
            thread::scope(|scope| (0..jobs.min(plan.cases.len())).for_each(|_| drop(scope.spawn(work))));
        }
        let mut rows = std::mem::take(&mut *locked(&rows));
        rows.sort_by_key(|(place, _)| *place);
        let rows = rows.into_iter().map(|(_, row)| row).collect();
        Report { suite: plan.suite, subject, broker_version: None, rows, time: started.elapsed() }
    }

    /// Writes the reports. The status is 0 for success and 1 for a failed check.
    pub(crate) fn publish(&self, report: &Report) -> Outcome<ExitCode> {
        print(&if matches!(self.format, Format::Text) { report.summary() } else { report.render(self.format) });
        for (path, format) in [(&self.json, Format::Json), (&self.junit, Format::Junit)] {
            if let Some(path) = path {
                fs::write(path, report.render(format))
                    .map_err(|error| failed(format!("to write {}", path.display()), error))?;
            }
        }
        Ok(if report.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

pub(crate) fn list<C>(cases: &[&Case<C>]) -> ExitCode {
    cases.iter().for_each(|case| print(&format!("{}\t{}\n", case.name(), case.about.trim())));
    ExitCode::SUCCESS
}

/// The status of a run; 2, with the reason on standard error, if it could not be made.
pub(crate) fn exit_code(run: Outcome<ExitCode>) -> ExitCode {
    run.unwrap_or_else(|stop| {
        let (expected, seen) = explain(stop);
        eprintln!("error: expected {expected}, but got: {seen}");
        ExitCode::from(2)
    })
}

fn judge<C>(plan: &Plan<C>, case: &Case<C>, attempt: &impl Fn(&Case<C>) -> Outcome) -> Row {
    let started = Instant::now();
    let outcome = catch_unwind(AssertUnwindSafe(|| attempt(case)))
        .unwrap_or_else(|_| Err(failed("the check to reach a verdict", "it crashed; see standard error")));
    let verdict = match outcome {
        Ok(()) => Verdict::Passed,
        Err(Stop::NotApplicable(reason)) => Verdict::NotApplicable(reason),
        Err(stop) => {
            let (expected, seen) = explain(stop);
            let words = [
                &["geminga".into(), plan.suite.into()],
                &plan.rerun.0[..],
                &["--only".into(), case.name()],
                &plan.rerun.1,
            ];
            Verdict::Failed {
                expected,
                seen,
                rerun: words.concat().iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
            }
        }
    };
    Row { name: case.name(), about: case.about, verdict, time: started.elapsed() }
}

/// What was expected, and what was seen.
pub(crate) fn explain(stop: Stop) -> (String, String) {
    match stop {
        Stop::Failed { expected, seen } => (expected, seen),
        Stop::Refused { code, message } => ("the broker to accept a step".into(), format!("{code}: {message}")),
        Stop::Closed => ("the connection to stay open".into(), "the broker closed it".into()),
        Stop::NotApplicable(reason) => ("a check that applies".into(), reason),
    }
}

fn quote(word: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:=+,@".contains(&byte);
    if !word.is_empty() && word.bytes().all(plain) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A reader that has gone away must not stop the run from clearing up.
fn print(text: &str) {
    let _ = std::io::stdout().lock().write_all(text.as_bytes());
}
