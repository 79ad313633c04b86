package main

import (
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar/crypto"
)

var knownOptions = []string{"timeout", "token", "tls-ca", "tls-cert", "tls-key", "compression", "batch", "chunk",
	"key", "property", "hash", "encrypt", "decrypt", "schema", "txn", "start", "type", "pattern", "queue", "ack",
	"batch-index-ack", "nack-delay", "dead-letter", "idle"}

// args is a verb, its arguments and its options.
type args struct {
	verb    string
	at      []string
	options map[string][]string
}

func parseArgs(words []string) args {
	a := args{options: map[string][]string{}}
	for i := 0; i < len(words); i++ {
		name, isOption := strings.CutPrefix(words[i], "--")
		switch {
		case !isOption:
			a.at = append(a.at, words[i])
		case i+1 < len(words) && slices.Contains(knownOptions, name):
			i++
			a.options[name] = append(a.options[name], words[i])
		default:
			panic(words[i] + " is unknown or has no value")
		}
	}
	if len(a.at) == 0 {
		panic("no verb was given")
	}
	a.verb, a.at = a.at[0], a.at[1:]
	return a
}

func (a args) expect(count int) args {
	if len(a.at) != count {
		panic(fmt.Sprintf("%s takes %d arguments", a.verb, count))
	}
	return a
}

func (a args) has(name string) bool { return len(a.options[name]) > 0 }

// get gives the option's last value, or "".
func (a args) get(name string) string {
	if !a.has(name) {
		return ""
	}
	return a.options[name][len(a.options[name])-1]
}

// number gives 0, which the client reads as its default, for an option that is not set.
func (a args) number(name string) int {
	if !a.has(name) {
		return 0
	}
	return must(strconv.Atoi(a.get(name)))
}

func (a args) seconds(name string, fallback float64) time.Duration {
	if a.has(name) {
		fallback = must(strconv.ParseFloat(a.get(name), 64))
	}
	return time.Duration(fallback * float64(time.Second))
}

// choice gives the place of the option's value among allowed; 0 if it is not set.
func (a args) choice(name string, allowed ...string) int {
	place := slices.Index(allowed, a.get(name))
	if place < 0 && a.has(name) {
		panic(fmt.Sprintf("--%s takes one of %v", name, allowed))
	}
	return max(place, 0)
}

// pairs gives every NAME=VALUE of a repeatable option.
func (a args) pairs(name string) map[string]string {
	pairs := map[string]string{}
	for _, pair := range a.options[name] {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			panic("--" + name + " takes NAME=VALUE")
		}
		pairs[key] = value
	}
	return pairs
}

// keyFiles holds the paths of --encrypt or --decrypt, by key name.
type keyFiles map[string]string

func (files keyFiles) PublicKey(name string, metadata map[string]string) (*crypto.EncryptionKeyInfo, error) {
	pem, err := os.ReadFile(files[name])
	return crypto.NewEncryptionKeyInfo(name, pem, metadata), err
}

func (files keyFiles) PrivateKey(name string, metadata map[string]string) (*crypto.EncryptionKeyInfo, error) {
	return files.PublicKey(name, metadata)
}

func unhex(digits string) []byte { return must(hex.DecodeString(digits)) }
