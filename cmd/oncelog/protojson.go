package main

import (
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// plainMessage prepares a message for encoding/json. Unlike protobuf's own JSON form
// it keeps 64-bit integers as numbers, which is what scripts compare and add.
func plainMessage(m protoreflect.Message) any {
	switch known := m.Interface().(type) {
	case *timestamppb.Timestamp:
		return known.AsTime().Format(time.RFC3339Nano)
	case *durationpb.Duration:
		return known.AsDuration().String()
	}
	object := map[string]any{}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); m.Has(field) || !field.HasPresence() {
			object[string(field.Name())] = plainField(field, m.Get(field))
		}
	}
	return object
}

func plainField(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch {
	case field.IsList():
		list := make([]any, value.List().Len())
		for i := range list {
			list[i] = plainValue(field, value.List().Get(i))
		}
		return list
	case field.IsMap():
		object := map[string]any{}
		for key, item := range value.Map().Range {
			object[key.String()] = plainValue(field.MapValue(), item)
		}
		return object
	}
	return plainValue(field, value)
}

func plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return plainMessage(value.Message())
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return known.Name()
		}
	}
	return value.Interface()
}
