package main

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/typepb"
)

// gallery is the verb `gallery PREFIX`, which is not part of the contract. For each schema type, the topic PREFIX-NAME
// must begin with the value that is listed here. It is then written to it again, and `crossed=NAME` is printed.
type gallery struct {
	client pulsar.Client
	prefix string
}

// The other side's version has a field that this one lacks, and lacks Distance.
type star struct {
	Name     *string `json:"name" avro:"name"`
	Period   int64   `json:"period" avro:"period"`
	Near     *[]int  `json:"near" avro:"near"`
	Distance *int    `json:"distance" avro:"distance"`
}

const starSchema = `{"type": "record", "name": "Star", "fields": [
	{"name": "distance", "type": ["null", "int"], "default": null},
	{"name": "name", "type": ["null", "string"], "default": null},
	{"name": "near", "type": ["null", {"type": "array", "items": "int"}], "default": null},
	{"name": "period", "type": "long"}]}`

const sourceSchema = `{"type": "record", "name": "SourceContext", "namespace": "com.google.protobuf",
	"fields": [{"name": "file_name", "type": "string", "default": ""}]}`

func (g gallery) run() {
	text, name := "é日😀", "Geminga é"
	// NewBytesSchema registers the type NONE, which the broker refuses on a topic of plain bytes.
	raw := []byte{0, 255}
	g.exchange("bytes", nil, raw, func(message pulsar.Message) bool { return bytes.Equal(message.Payload(), raw) })
	g.exchange("string", pulsar.NewStringSchema(nil), text, func(message pulsar.Message) bool {
		var found *string
		check(message.GetSchemaValue(&found))
		return *found == text
	})
	cross(g, "int8", pulsar.NewInt8Schema(nil), int8(-128))
	cross(g, "int16", pulsar.NewInt16Schema(nil), int16(-259))
	cross(g, "int32", pulsar.NewInt32Schema(nil), int32(-16909061))
	cross(g, "int64", pulsar.NewInt64Schema(nil), int64(-72623859790382857))
	cross(g, "float", pulsar.NewFloatSchema(nil), float32(-0.1))
	cross(g, "double", pulsar.NewDoubleSchema(nil), -0.1)
	sample := star{Name: &name, Period: 237, Near: &[]int{1, -2}}
	cross(g, "json", pulsar.NewJSONSchema(starSchema, nil), sample)
	cross(g, "avro", pulsar.NewAvroSchema(starSchema, nil), sample)
	kind := &typepb.Type{Name: "é", Syntax: typepb.Syntax_SYNTAX_PROTO3,
		Fields: []*typepb.Field{{Number: -1, Kind: typepb.Field_TYPE_BOOL}}}
	g.crossMessage("protobuf-native", pulsar.NewProtoNativeSchemaWithMessage(kind, nil), kind)
	g.crossMessage("protobuf", pulsar.NewProtoSchema(sourceSchema, nil), &sourcecontextpb.SourceContext{FileName: "é"})
}

func cross[T any](g gallery, name string, schema pulsar.Schema, value T) {
	g.exchange(name, schema, value, func(message pulsar.Message) bool {
		var found T
		check(message.GetSchemaValue(&found))
		return reflect.DeepEqual(found, value)
	})
}

func (g gallery) crossMessage(name string, schema pulsar.Schema, value proto.Message) {
	g.exchange(name, schema, value, func(message pulsar.Message) bool {
		found := value.ProtoReflect().New().Interface()
		check(message.GetSchemaValue(found))
		return proto.Equal(found, value)
	})
}

func (g gallery) exchange(name string, schema pulsar.Schema, value any, holdsIt func(pulsar.Message) bool) {
	limit, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	topic := g.prefix + name
	reader := must(g.client.CreateReader(
		pulsar.ReaderOptions{Topic: topic, Schema: schema, StartMessageID: pulsar.EarliestMessageID()}))
	defer reader.Close()
	if message := must(reader.Next(limit)); !holdsIt(message) {
		panic(fmt.Sprintf("%s: expected %v, and found the bytes %x", name, value, message.Payload()))
	}
	producer := must(g.client.CreateProducer(pulsar.ProducerOptions{Topic: topic, Schema: schema}))
	defer producer.Close()
	message := &pulsar.ProducerMessage{Value: value}
	if schema == nil {
		message = &pulsar.ProducerMessage{Payload: value.([]byte)}
	}
	must(producer.Send(limit, message))
	line("crossed", name)
}
