//! Flags, the environment and `client.conf`.

use super::lab::{Lab, payloads};

#[test]
fn a_flag_goes_before_the_environment_and_that_before_the_file() {
    let ((mut lab, by_variable), (_, by_flag), (_, by_file)) = (Lab::start(), Lab::start(), Lab::start());
    let (url, admin_url) = (by_file.url().replace(':', "\\:"), by_file.http_url().unwrap());
    lab.write(
        "client.conf",
        format!("\u{feff}brokerServiceUrl = {url}/ \r\n\r\n# é\r\nWebServiceURL:{admin_url}/\r\nauthPlugin="),
    );
    lab.set("FLAG", by_flag.url());
    lab.check(
        "
        $ geminga produce t flag --config client.conf --url $FLAG
        $ geminga produce t variable --config client.conf
        $ PULSAR_SERVICE_URL= PULSAR_CLIENT_CONF=client.conf geminga produce filed file
        $ PULSAR_ADMIN_URL= geminga topics list --config client.conf
        persistent://public/default/filed
        $ PULSAR_ADMIN_URL= geminga topics list
        error: PULSAR_SERVICE_URL gives pulsar://127.0.0.1:…, but not its admin URL: set --admin-url or PULSAR_ADMIN_URL
        [exit 2]
        $ echo '{\"url\": 1}' >other; geminga produce t a --config other
        error: other: it has no setting of a client.conf, …
        [exit 2]
        $ geminga produce t a --url ${FLAG#pulsar://}
        error: --url: the service URL … must start with pulsar://…
        [exit 2]
        ",
    );
    assert_eq!(
        [payloads(&by_flag, "t"), payloads(&by_variable, "t"), payloads(&by_file, "filed")].concat(),
        ["flag", "variable", "file"]
    );
}

#[test]
fn credentials_and_certificates_come_from_any_of_them() {
    let (lab, broker) = Lab::guarded();
    lab.check(
        r#"
        $ geminga produce t no
        error: …AuthenticationError…
        [exit 4]
        $ PULSAR_TOKEN=$(cat both.jwt) geminga produce t no --token-file reader.jwt
        error: …AuthorizationError…
        [exit 4]
        $ geminga topics list
        error: …401…
        [exit 4]
        $ PULSAR_TOKEN=$(cat both.jwt) geminga produce t 1; geminga produce t 2 --token $(cat both.jwt) --url $TLS --tls-ca ca.pem
        $ geminga produce t 3 --auth-plugin token --auth-params file:both.jwt --url $TLS --dangerous-skip-all-checks
        $ cat >client.conf <<END
        > authPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
        > authParams=file://$PWD/both.jwt
        > tlsTrustCertsFilePath=ca.pem
        > tlsEnableHostnameVerification=false
        > END
        $ geminga produce t 4 --config client.conf; geminga topics stats t --config client.conf | sed -n 1p
        topic       persistent://public/default/t
        $ geminga produce t 5 --config client.conf --url ${TLS/127.0.0.1/localhost}
        warning: the broker's name is not checked, as client.conf has tlsEnableHostnameVerification=false
        $ geminga produce t no --token-file both.jwt --tls-ca ca.pem
        error: there are TLS settings, but the service URL is plain text: …
        [exit 2]
        $ echo useKeyStoreTls=true >>client.conf; geminga produce t no --config client.conf --url $TLS
        error: client.conf: Java's key stores are not supported: …
        [exit 2]
        $ geminga read t -e --token-file reader.jwt --log-level trace >log 2>&1; grep -cF $(cat reader.jwt) log
        0
        [exit 1]
        "#,
    );
    assert_eq!(payloads(&broker, "t").concat(), "12345");
}
