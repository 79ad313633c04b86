package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
)

func metadata(client pulsar.Client, a args) {
	names := must(client.TopicPartitions(a.at[0]))
	if partitionOf(names[0]) == partitionOf(a.at[0]) {
		line("partitions", 0)
	} else {
		line("partitions", len(names))
	}
	for _, name := range names {
		reader := must(client.CreateReader(pulsar.ReaderOptions{Topic: name, StartMessageID: pulsar.LatestMessageID()}))
		line("partition", fmt.Sprint(partitionOf(name), " ", lastText(must(reader.GetLastMessageID()), name)))
		reader.Close()
	}
}

func fetch(client pulsar.Client, a args) {
	v, room := valuesOf(a), must(strconv.Atoi(a.at[3]))
	inclusive := a.choice("start", "inclusive", "exclusive") == 0
	start := startID(a.at[2], inclusive)
	var readers []pulsar.Reader
	var ends []pulsar.MessageID
	for _, name := range partitions(client, a) {
		reader := must(client.CreateReader(pulsar.ReaderOptions{
			Topic: name, Schema: v.schema, StartMessageID: start, StartMessageIDInclusive: inclusive,
			Decryption: decryption(a),
		}))
		last := must(reader.GetLastMessageID())
		readers, ends = append(readers, reader), append(ends, last)
		line("highWatermark", lastText(last, name))
	}
	for i, reader := range readers {
		for order := -1; order < 0 && ends[i].EntryID() >= 0 && reader.HasNext(); {
			deadline, cancel := context.WithTimeout(context.Background(), a.seconds("timeout", 30))
			message := must(reader.Next(deadline))
			cancel()
			order = slices.Compare(place(message.ID()), place(ends[i]))
			if record, ok := recordOf(message, v); ok && order <= 0 {
				if room -= len(record); room < 0 {
					line("truncatedRecordBytes", len(record))
					return
				}
				printMessage(message, record)
			}
		}
	}
}

// partitions gives the partitions that the arguments TOPIC and PARTITION stand for.
func partitions(client pulsar.Client, a args) []string {
	index := must(strconv.Atoi(a.at[1]))
	if index < -1 {
		panic("PARTITION is an index or -1")
	}
	names := must(client.TopicPartitions(a.at[0]))
	if index == -1 {
		return names
	}
	if index >= len(names) || partitionOf(names[index]) != index {
		panic("TopicNotFound")
	}
	return names[index : index+1]
}

// decryption has messages that no key opens delivered as they are, so that they can be named.
func decryption(a args) *pulsar.MessageDecryptionInfo {
	return &pulsar.MessageDecryptionInfo{
		KeyReader:                   keyFiles(a.pairs("decrypt")),
		ConsumerCryptoFailureAction: crypto.ConsumerCryptoFailureActionConsume,
	}
}

func lastText(id pulsar.MessageID, topic string) string {
	if id.EntryID() < 0 {
		return "none"
	}
	return idText(id, partitionOf(topic))
}

func place(id pulsar.MessageID) []int64 {
	return []int64{id.LedgerID(), id.EntryID(), int64(max(id.BatchIdx(), 0))}
}

func startID(text string, inclusive bool) pulsar.MessageID {
	if text == "earliest" {
		return pulsar.EarliestMessageID()
	}
	if first, last, chunked := strings.Cut(text, ";"); chunked {
		if text = last; inclusive {
			text = first
		}
	}
	var ledger, entry int64
	var partition, index int32
	must(fmt.Sscanf(text, "%d:%d:%d:%d", &ledger, &entry, &partition, &index))
	// The client gives a message outside a batch the index 0.
	return pulsar.NewMessageID(ledger, entry, max(index, 0), 0)
}
