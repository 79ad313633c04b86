package main

import (
	"context"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

type outcome struct {
	id  pulsar.MessageID
	err error
}

func produce(client pulsar.Client, a args) {
	receipts := a.at[2] == "receipt"
	if !receipts && a.at[2] != "none" {
		panic("ACK is receipt or none")
	}
	v := valuesOf(a)
	var messages []*pulsar.ProducerMessage
	for _, item := range items(a.at[3]) {
		messages = append(messages, newMessage(a, v, a.get("key"), item))
	}
	options := producerOptions(a, v)
	names := partitions(client, a)
	if a.at[1] != "-1" {
		options.Topic = names[0]
	}
	producer := must(client.CreateProducer(options))
	txn := begin(client, a)
	var sends []chan outcome
	for _, message := range messages {
		done := make(chan outcome, 1)
		sends = append(sends, done)
		message.Transaction = txn
		producer.SendAsync(context.Background(), message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			done <- outcome{id, err}
		})
	}
	if !receipts && txn == nil {
		// The client does not tell when a message is written.
		time.Sleep(300 * time.Millisecond)
		for _, done := range sends {
			if len(done) > 0 {
				check((<-done).err)
			}
		}
		return
	}
	for _, done := range sends {
		sent := <-done
		check(sent.err)
		if receipts {
			line("id", idText(sent.id, reached(sent.id, names)))
		}
	}
	end(txn, a)
	producer.Close()
}

func produceKeyed(client pulsar.Client, a args) {
	v := valuesOf(a)
	message := newMessage(a, v, a.at[1], a.at[2])
	producer := must(client.CreateProducer(producerOptions(a, v)))
	id := must(producer.Send(context.Background(), message))
	partition := reached(id, must(client.TopicPartitions(a.at[0])))
	line("partition", partition)
	line("id", idText(id, partition))
	producer.Close()
}

// reached gives the partition of a receipt from a producer on these partitions.
func reached(id pulsar.MessageID, names []string) int {
	if len(names) == 1 {
		return partitionOf(names[0])
	}
	return int(id.PartitionIdx())
}

func items(records string) []string {
	if records != "-" {
		return strings.Split(records, ",")
	}
	var lines []string
	for item := range strings.Lines(string(must(io.ReadAll(os.Stdin)))) {
		lines = append(lines, strings.TrimSpace(item))
	}
	return lines
}

func newMessage(a args, v values, key, record string) *pulsar.ProducerMessage {
	message := &pulsar.ProducerMessage{Key: string(unhex(key)), Properties: a.pairs("property")}
	if v.schema == nil {
		message.Payload = unhex(record)
	} else {
		message.Value = v.parse(unhex(record))
	}
	return message
}

func producerOptions(a args, v values) pulsar.ProducerOptions {
	if a.has("chunk") && a.number("batch") > 0 {
		panic("--chunk and --batch clash")
	}
	codecs := []pulsar.CompressionType{pulsar.NoCompression, pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD, pulsar.SNAPPY}
	hashes := []pulsar.HashingScheme{pulsar.JavaStringHash, pulsar.Murmur3_32Hash}
	options := pulsar.ProducerOptions{
		Topic:               a.at[0],
		Schema:              v.schema,
		SendTimeout:         a.seconds("timeout", 0),
		CompressionType:     codecs[a.choice("compression", "none", "lz4", "zlib", "zstd", "snappy")],
		HashingScheme:       hashes[a.choice("hash", "java", "murmur3")],
		DisableBatching:     a.has("chunk") || a.get("batch") == "0",
		BatchingMaxMessages: uint(a.number("batch")),
		EnableChunking:      a.has("chunk"),
		ChunkMaxMessageSize: uint(a.number("chunk")),
	}
	if files := keyFiles(a.pairs("encrypt")); len(files) > 0 {
		options.Encryption = &pulsar.ProducerEncryptionInfo{KeyReader: files, Keys: slices.Sorted(maps.Keys(files))}
	}
	return options
}

// begin gives nil without --txn.
func begin(client pulsar.Client, a args) pulsar.Transaction {
	if a.choice("txn", "commit", "abort"); !a.has("txn") {
		return nil
	}
	return must(client.NewTransaction(time.Minute))
}

func end(txn pulsar.Transaction, a args) {
	switch a.get("txn") {
	case "commit":
		check(txn.Commit(context.Background()))
	case "abort":
		check(txn.Abort(context.Background()))
	}
}
