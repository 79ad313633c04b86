package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
)

var partitionSuffix = regexp.MustCompile(`-partition-(\d+)$`)

func line(key string, value any) { fmt.Printf("%s=%v\n", key, value) }

// partitionOf gives the index in a topic's name, or -1. The client's ids say 0 where there are no partitions.
func partitionOf(topic string) int {
	if match := partitionSuffix.FindStringSubmatch(topic); match != nil {
		return must(strconv.Atoi(match[1]))
	}
	return -1
}

func idText(id pulsar.MessageID, partition int) string {
	text := fmt.Sprintf("%d:%d:%d:%d", id.LedgerID(), id.EntryID(), partition, id.BatchIdx())
	// Only the printed form shows the first chunk.
	if first, _, chunked := strings.Cut(id.String(), ";"); chunked {
		parts := strings.Split(first, ":")
		return fmt.Sprintf("%s:%s:%d:-1;%s", parts[0], parts[1], partition, text)
	}
	return text
}

// recordOf gives a message's record, or false, with a word on standard error, if it cannot be read.
func recordOf(message pulsar.Message, v values) ([]byte, bool) {
	record, err := v.print(message)
	if message.GetEncryptionContext() != nil {
		err = fmt.Errorf("no key decrypts it")
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot read %s: %v\n", idText(message.ID(), partitionOf(message.Topic())), err)
	}
	return record, err == nil
}

func printMessage(message pulsar.Message, record []byte) {
	line("id", idText(message.ID(), partitionOf(message.Topic())))
	if message.Key() != "" {
		fmt.Printf("key=%x\n", message.Key())
	}
	for name, value := range message.Properties() {
		fmt.Printf("property=%x=%x\n", name, value)
	}
	if message.RedeliveryCount() > 0 {
		line("redeliveries", message.RedeliveryCount())
	}
	fmt.Printf("record=%x\n", record)
}
