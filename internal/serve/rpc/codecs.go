package rpc

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/oncelog/oncelog/internal/protoconv"
)

// fieldsMax bounds the fields of a request, at any depth. Two bytes on the wire can
// become a hundred in memory, so a limit on bytes alone is not enough.
const fieldsMax = 2 << 20

var errTooManyFields = fmt.Errorf("the request has more than %d fields: send it in several parts", fieldsMax)

// boundedProto is the binary codec, with fieldsMax.
type boundedProto struct{ protoconv.Codec }

func (c boundedProto) Unmarshal(data []byte, m any) error {
	if len(data) > 2*fieldsMax && countFields(data, m.(proto.Message).ProtoReflect().Descriptor()) > fieldsMax {
		return errTooManyFields
	}
	return c.Codec.Unmarshal(data, m)
}

// countFields stops at malformed data, which decoding then reports. No request type contains itself.
func countFields(data []byte, message protoreflect.MessageDescriptor) (count int) {
	for ; len(data) > 0 && count <= fieldsMax; count++ {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); kind == protowire.BytesType && field != nil && field.Message() != nil {
			_, _, tag := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tag:])
			count += countFields(inner, field.Message())
		}
		data = data[size:]
	}
	return count
}

// strictJSON is Connect's JSON codec, except that it refuses unknown fields. Otherwise
// a misspelt "value" would store a tombstone, and a misspelt "dryRun" would delete.
type strictJSON string

func (c strictJSON) Name() string { return string(c) }

func (strictJSON) Marshal(m any) ([]byte, error) { return protojson.Marshal(m.(proto.Message)) }

func (strictJSON) Unmarshal(data []byte, m any) error {
	if bytes.Count(data, []byte{','}) > fieldsMax {
		return errTooManyFields
	}
	return protojson.Unmarshal(data, m.(proto.Message))
}
