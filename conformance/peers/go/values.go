package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/hamba/avro/v2"
)

// values is the option --schema: the client's schema, and how its values turn into records and back.
type values struct {
	schema pulsar.Schema
	parse  func(record []byte) any
	print  func(message pulsar.Message) ([]byte, error)
}

func valuesOf(a args) values {
	switch kind, file, _ := strings.Cut(a.get("schema"), "="); kind {
	case "":
		return values{print: func(message pulsar.Message) ([]byte, error) { return message.Payload(), nil }}
	case "string":
		return values{pulsar.NewStringSchema(nil), parseAs[string], printAs[*string]}
	case "int64":
		return values{pulsar.NewInt64Schema(nil), parseAs[int64], printAs[int64]}
	case "json":
		schema := must(pulsar.NewJSONSchemaWithValidation(string(must(os.ReadFile(file))), nil))
		return values{schema, parseAs[json.RawMessage], printAs[json.RawMessage]}
	case "avro":
		text := string(must(os.ReadFile(file)))
		schema := must(avro.Parse(text))
		return values{
			must(pulsar.NewAvroSchemaWithValidation(text, nil)),
			func(record []byte) any { return toAvro(parseAs[any](record), schema) },
			func(message pulsar.Message) ([]byte, error) {
				var value any
				if err := message.GetSchemaValue(&value); err != nil {
					return nil, err
				}
				return json.Marshal(fromAvro(value, schema))
			},
		}
	}
	panic("--schema takes string, int64, avro=FILE or json=FILE")
}

func parseAs[T any](record []byte) any {
	var value T
	decoder := json.NewDecoder(bytes.NewReader(record))
	decoder.UseNumber()
	check(decoder.Decode(&value))
	return value
}

func printAs[T any](message pulsar.Message) ([]byte, error) {
	var value T
	if err := message.GetSchemaValue(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// toAvro turns plain JSON into what the Avro library writes: exact number types, and unions named by their branch.
func toAvro(value any, schema avro.Schema) any {
	if !fits(value, schema) {
		panic(fmt.Sprintf("%v is not a %v", value, schema))
	}
	switch schema := deref(schema).(type) {
	case *avro.UnionSchema:
		for _, branch := range schema.Types() {
			if fits(value, branch) {
				return map[string]any{branchName(branch): toAvro(value, branch)}
			}
		}
	case *avro.RecordSchema:
		record := map[string]any{}
		for _, field := range schema.Fields() {
			if item, ok := value.(map[string]any)[field.Name()]; ok {
				record[field.Name()] = toAvro(item, field.Type())
			}
		}
		return record
	case *avro.ArraySchema, *avro.MapSchema:
		return eachItem(value, schema, toAvro)
	}
	switch schema.Type() {
	case avro.Int:
		return int32(must(value.(json.Number).Int64()))
	case avro.Long:
		return must(value.(json.Number).Int64())
	case avro.Float:
		return float32(must(value.(json.Number).Float64()))
	case avro.Double:
		return must(value.(json.Number).Float64())
	case avro.Bytes:
		raw := []byte{}
		for _, character := range value.(string) {
			raw = append(raw, byte(character))
		}
		return raw
	}
	return value
}

// fromAvro turns a value that was read with the writer's schema into plain JSON of the reader's.
// The client does not resolve one schema to another, so defaults and aliases are applied here.
func fromAvro(value any, schema avro.Schema) any {
	if raw, ok := value.([]byte); ok {
		var text []rune
		for _, b := range raw {
			text = append(text, rune(b))
		}
		return string(text)
	}
	object, isObject := value.(map[string]any)
	switch schema := deref(schema).(type) {
	case *avro.UnionSchema:
		for _, branch := range schema.Types() {
			if inner, ok := object[branchName(branch)]; ok && len(object) == 1 {
				return fromAvro(inner, branch)
			}
		}
		for _, branch := range schema.Types() {
			if fits(value, branch) {
				return fromAvro(value, branch)
			}
		}
	case *avro.RecordSchema:
		if !isObject {
			break
		}
		record := map[string]any{}
		for _, field := range schema.Fields() {
			record[field.Name()] = field.Default()
			for _, name := range append(field.Aliases(), field.Name()) {
				if item, ok := object[name]; ok {
					record[field.Name()] = fromAvro(item, field.Type())
				}
			}
		}
		return record
	case *avro.ArraySchema, *avro.MapSchema:
		return eachItem(value, schema, fromAvro)
	}
	return value
}

func eachItem(value any, schema avro.Schema, convert func(any, avro.Schema) any) any {
	if array, ok := schema.(*avro.ArraySchema); ok {
		items := []any{}
		for _, item := range value.([]any) {
			items = append(items, convert(item, array.Items()))
		}
		return items
	}
	items := map[string]any{}
	for key, item := range value.(map[string]any) {
		items[key] = convert(item, schema.(*avro.MapSchema).Values())
	}
	return items
}

func fits(value any, schema avro.Schema) bool {
	kind := deref(schema).Type()
	if union, ok := schema.(*avro.UnionSchema); ok {
		for _, branch := range union.Types() {
			if fits(value, branch) {
				return true
			}
		}
	}
	switch value := value.(type) {
	case nil:
		return kind == avro.Null
	case bool:
		return kind == avro.Boolean
	case json.Number:
		_, fraction := value.Int64()
		return kind == avro.Float || kind == avro.Double || fraction == nil && (kind == avro.Int || kind == avro.Long)
	case string:
		return kind == avro.String || kind == avro.Bytes || kind == avro.Enum
	case []any:
		return kind == avro.Array
	case map[string]any:
		return kind == avro.Record || kind == avro.Map
	}
	return false
}

func deref(schema avro.Schema) avro.Schema {
	if reference, ok := schema.(*avro.RefSchema); ok {
		return reference.Schema()
	}
	return schema
}

func branchName(schema avro.Schema) string {
	if named, ok := deref(schema).(avro.NamedSchema); ok {
		return named.FullName()
	}
	return string(schema.Type())
}
