//! The harness passes a client that is right, and fails each that is wrong in the check meant for it.

use std::fs;

use crate::{PROGRAM, report, run, with_result};

/// Each flaw of the sample client, and the check that must catch it.
const FLAWS: [(&str, &str); 10] = [
    ("wrong-hash", "routing/java-of-7"),
    ("lost-last-batch", "produce/last-batch"),
    ("waits-on-none", "produce/ack-none-does-not-wait"),
    ("refusal-fails", "refusals/consumer-busy"),
    ("silent-cut", "fetch/truncation"),
    ("drops-empty", "produce/empty-items"),
    ("reorders", "produce/order"),
    ("ignores-codec", "codecs/writes-zstd"),
    ("skips-start", "fetch/from-an-id"),
    ("acks-ahead", "consume/stops-at-count"),
];

#[test]
fn each_flaw_fails_its_check_and_the_sound_client_passes_it() {
    std::thread::scope(|scope| {
        for (flaw, check) in FLAWS {
            scope.spawn(move || {
                let sound = report("check-client", &["--only", check, "--", PROGRAM, "sample-client"]);
                assert_eq!(sound["passed"], 1, "{sound:#}");
                let words = ["--only", check, "--limit", "5", "--", PROGRAM, "sample-client", "--flaw", flaw];
                let flawed = report("check-client", &words);
                assert_eq!(flawed["failed"], 1, "{flawed:#}");
            });
        }
    });
}

#[test]
fn a_client_that_does_not_reconnect_fails_recovery() {
    let checks = ["--only", "recovery/cut-loses-sends", "--only", "recovery/fetch-is-cut", "--only", "recovery/stall"];
    let report = report("check-client", &[&checks[..], &["--", PROGRAM, "sample-client"]].concat());
    assert_eq!(report["failed"], 2, "{report:#}");
    assert_eq!(with_result(&report, "passed")[0]["name"], "recovery/stall");
}

#[test]
fn a_run_in_which_nothing_applies_fails() {
    let report = report("check-client", &["--only", "transactions", "--", PROGRAM, "sample-client"]);
    assert_eq!(
        (&report["success"], &report["failed"], &report["not_applicable"]),
        (&false.into(), &0.into(), &4.into())
    );
    assert_eq!(report["checks"][0]["reason"], "the client has no --txn");
}

#[test]
fn a_failure_is_explained_in_all_three_reports() {
    let directory = tempfile::tempdir().unwrap();
    let [json, junit] = ["r.json", "r.xml"].map(|name| directory.path().join(name).display().to_string());
    let checks = ["--only", "fetch/truncation", "--only", "fetch/exact-fit", "--only", "tls/trusted"];
    let client = ["--", PROGRAM, "sample-client", "--flaw", "silent-cut"];
    let output = run(&[&["check-client", "--json", &json, "--junit", &junit][..], &checks, &client].concat());
    assert_eq!(output.status.code(), Some(1));

    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("1 passed, 1 failed, 1 not applicable"), "{text}");
    let junit = fs::read_to_string(junit).unwrap();
    assert!(junit.contains(r#"tests="3" failures="1" errors="0" skipped="1""#), "{junit}");
    for report in [text, junit, fs::read_to_string(json).unwrap()] {
        assert!(report.contains("the values of `truncatedRecordBytes=`"), "{report}");
        assert!(report.contains("geminga check-client --only fetch/truncation -- "), "{report}");
    }
}

#[test]
fn a_run_that_cannot_be_made_says_why() {
    for (words, reason) in [
        (&["check-client", "--", "no-such-program-here"][..], "no-such-program-here to start"),
        (&["check-client", "--only", "fetch/no", "--", PROGRAM], "see --list"),
        (&["check-broker", "localhost:6650"], "pulsar://"),
    ] {
        let output = run(words);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }
}

#[cfg(unix)]
mod unruly {
    use std::fs;
    use std::io::Read as _;
    use std::process::{Command, Stdio};

    use crate::{PROGRAM, report};

    /// A client that declares both roles, and for every other verb does `misdeed`.
    fn script(misdeed: &str) -> String {
        format!("[ $1 = capabilities ] && echo name=unruly && echo roles=producer,consumer && exit; {misdeed}")
    }

    #[test]
    fn a_client_that_hangs_crashes_or_babbles_fails_and_the_run_goes_on() {
        for misdeed in ["sleep 600", "kill -SEGV $$", r"printf 'id=\001\377\nrecord=zz\n'", "yes record=00"] {
            let checks = ["--only", "fetch/every-byte", "--only", "contract/capabilities", "--limit", "2"];
            let report = report("check-client", &[&checks[..], &["--", "sh", "-c", &script(misdeed), "sh"]].concat());
            assert_eq!((&report["failed"], &report["passed"]), (&1.into(), &1.into()), "{misdeed}: {report:#}");
        }
    }

    #[test]
    fn no_process_outlives_a_run_that_ends_or_is_interrupted() {
        for interrupt in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let fifo = directory.path().join("fifo");
            assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
            // The client's own child holds the pipe open for as long as it lives.
            let script = script(&format!("sleep 600 >'{}' & wait", fifo.display()));
            let limit = if interrupt { "600" } else { "2" };
            let words =
                ["check-client", "--only", "fetch/every-byte", "--limit", limit, "--", "sh", "-c", &script, "sh"];
            let mut harness = Command::new(PROGRAM).args(words).stdout(Stdio::null()).spawn().unwrap();
            let mut held = fs::File::open(fifo).unwrap();
            if interrupt {
                let harness = rustix::process::Pid::from_child(&harness);
                rustix::process::kill_process(harness, rustix::process::Signal::INT).unwrap();
            }
            assert_eq!(harness.wait().unwrap().code(), Some(if interrupt { 130 } else { 1 }));
            let (ended, has_ended) = std::sync::mpsc::channel();
            std::thread::spawn(move || ended.send(held.read(&mut [0]).unwrap()));
            assert_eq!(has_ended.recv_timeout(std::time::Duration::from_secs(20)), Ok(0));
        }
    }
}
