package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func consume(client pulsar.Client, a args) {
	v, count, ack := valuesOf(a), must(strconv.Atoi(a.at[2])), a.get("ack")
	var places []int
	if !slices.Contains([]string{"", "all", "none", "cumulative", "nack"}, ack) {
		for place := range strings.SplitSeq(ack, ",") {
			places = append(places, must(strconv.Atoi(place)))
		}
	}
	consumer := must(client.Subscribe(consumerOptions(a, v)))
	line("subscribed", true)
	txn := begin(client, a)
	var last pulsar.Message
	for place := 0; place < count; {
		idle, cancel := context.WithTimeout(context.Background(), a.seconds("idle", 10))
		message, err := consumer.Receive(idle)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		check(err)
		record, ok := recordOf(message, v)
		if !ok {
			continue
		}
		printMessage(message, record)
		switch wanted := ack == "" || ack == "all" || slices.Contains(places, place); {
		case ack == "nack":
			consumer.Nack(message)
		case wanted && txn != nil:
			check(consumer.AckWithTxn(message, txn))
		case wanted:
			check(consumer.Ack(message))
		}
		last = message
		place++
	}
	if ack == "cumulative" && last != nil {
		check(consumer.AckCumulative(last))
	}
	end(txn, a)
	consumer.Close()
}

func consumerOptions(a args, v values) pulsar.ConsumerOptions {
	if a.get("ack") == "cumulative" && (a.has("txn") || strings.HasSuffix(a.get("type"), "shared")) {
		panic("--ack cumulative clashes with a shared --type, and this client has none in a transaction")
	}
	types := []pulsar.SubscriptionType{pulsar.Exclusive, pulsar.Shared, pulsar.Failover, pulsar.KeyShared}
	options := pulsar.ConsumerOptions{
		SubscriptionName:               a.at[1],
		SubscriptionInitialPosition:    pulsar.SubscriptionPositionEarliest,
		Type:                           types[a.choice("type", "exclusive", "shared", "failover", "key-shared")],
		Schema:                         v.schema,
		Decryption:                     decryption(a),
		ReceiverQueueSize:              a.number("queue"),
		EnableZeroQueueConsumer:        a.get("queue") == "0",
		EnableBatchIndexAcknowledgment: a.choice("batch-index-ack", "false", "true") == 1,
		NackRedeliveryDelay:            time.Duration(a.number("nack-delay")) * time.Millisecond,
	}
	topics := strings.Split(a.at[0], ",")
	switch {
	case a.choice("pattern", "false", "true") == 1:
		// The client accepts a match of part of the name, and cannot parse a pattern with "-partition-" in it.
		options.TopicsPattern = a.at[0] + `(-partition[-]\d+)?$`
	case len(topics) > 1:
		options.Topics = topics
	default:
		options.Topic = topics[0]
	}
	if a.has("dead-letter") {
		// This client counts deliveries, not redeliveries.
		options.DLQ = &pulsar.DLQPolicy{
			MaxDeliveries:   uint32(a.number("dead-letter") + 1),
			DeadLetterTopic: topics[0] + "-" + a.at[1] + "-DLQ",
		}
	}
	return options
}
