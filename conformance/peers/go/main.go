// The conformance contract (docs/conformance.md) on the official Go client.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/sirupsen/logrus"
)

// The client hands a broker's code on only as a word in the error's text.
var refusal = regexp.MustCompile(`\b(MetadataError|PersistenceError|AuthenticationError|AuthorizationError|` +
	`ConsumerBusy|ProducerBlockedQuotaExceededE\w+|TopicNotFound|SubscriptionNotFound|TopicTerminatedError|` +
	`ProducerBusy|InvalidTopicName|IncompatibleSchema|ConsumerAssignError|InvalidTxnStatus|NotAllowedError|` +
	`TransactionConflict|TransactionNotFound|ProducerFenced|ServiceNotReady)\b`)

var timedOut = regexp.MustCompile(`timed out|deadline exceeded`)

func main() {
	// The verbs stop at their first failure, through must and check.
	defer func() {
		if failure := recover(); failure != nil {
			if code := refusal.FindString(fmt.Sprint(failure)); code != "" && !timedOut.MatchString(fmt.Sprint(failure)) {
				line("error", code)
				return
			}
			fmt.Fprintln(os.Stderr, failure)
			os.Exit(1)
		}
	}()
	a := parseArgs(os.Args[1:])
	switch a.verb {
	case "capabilities":
		line("name", "pulsar-client-go "+clientVersion())
		line("roles", "producer,consumer")
		line("features", strings.Join(knownOptions, ","))
	case "metadata":
		metadata(connect(a.expect(1)), a)
	case "produce":
		produce(connect(a.expect(4)), a)
	case "produce-keyed":
		produceKeyed(connect(a.expect(3)), a)
	case "fetch":
		fetch(connect(a.expect(4)), a)
	case "consume":
		consume(connect(a.expect(3)), a)
	case "gallery":
		gallery{connect(a.expect(1)), a.at[0] + "-"}.run()
	default:
		panic("unknown verb " + a.verb)
	}
}

func connect(a args) pulsar.Client {
	logger := logrus.New()
	logger.SetLevel(logrus.WarnLevel)
	options := pulsar.ClientOptions{
		URL:                   os.Getenv("PULSAR_SERVICE_URL"),
		Logger:                log.NewLoggerWithLogrus(logger),
		ConnectionTimeout:     a.seconds("timeout", 0),
		OperationTimeout:      a.seconds("timeout", 0),
		TLSTrustCertsFilePath: a.get("tls-ca"),
		TLSValidateHostname:   true,
		EnableTransaction:     a.has("txn"),
	}
	if a.has("tls-cert") != a.has("tls-key") {
		panic("--tls-cert and --tls-key go together")
	}
	if a.has("token") {
		options.Authentication = pulsar.NewAuthenticationToken(a.get("token"))
		options.TLSCertificateFile, options.TLSKeyFilePath = a.get("tls-cert"), a.get("tls-key")
	} else if a.has("tls-cert") {
		options.Authentication = pulsar.NewAuthenticationTLS(a.get("tls-cert"), a.get("tls-key"))
	}
	return must(pulsar.NewClient(options))
}

func clientVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "github.com/apache/pulsar-client-go" {
				return strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	return "unknown"
}

func check(err error) {
	if errors.Is(err, pulsar.ErrTopicTerminated) {
		panic("TopicTerminatedError")
	}
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
