package protoconv

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
)

// Codec is Connect's protobuf codec, with a faster way to decode the messages that carry
// records or IDs in bulk. It gives the same messages, but their records share one copy of the input
// where the generic decoder makes four or five allocations for each.
type Codec struct{}

// Name implements connect.Codec.
func (Codec) Name() string { return "proto" }

// Marshal implements connect.Codec.
func (Codec) Marshal(m any) ([]byte, error) { return proto.Marshal(m.(proto.Message)) }

// MarshalAppend lets Connect reuse its buffers.
func (Codec) MarshalAppend(dst []byte, m any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(dst, m.(proto.Message))
}

// Unmarshal implements connect.Codec.
func (Codec) Unmarshal(data []byte, m any) error {
	const appendRecordsField, readRecordsField = 3, 1
	switch m := m.(type) {
	case *oncelogv1.AppendRequest:
		return unmarshalWithRecords(data, m, appendRecordsField, &m.Records)
	case *oncelogv1.LockIDsRequest:
		return unmarshalWithIDs(data, m, &m.Ids)
	case *oncelogv1.CommitIDsRequest:
		return unmarshalWithIDs(data, m, &m.Ids)
	case *oncelogv1.ReadResponse:
		return unmarshalWithRecords(data, m, readRecordsField, &m.Records)
	}
	return proto.Unmarshal(data, m.(proto.Message))
}

func unmarshalWithRecords(data []byte, m proto.Message, field protowire.Number, records *[]*oncelogv1.Record) error {
	count, others := 0, []byte(nil)
	for rest := data; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		switch {
		case size < 0:
			return protowire.ParseError(size)
		case number == field && kind == protowire.BytesType:
			count++
		default:
			others = append(others, rest[:size]...)
		}
		rest = rest[size:]
	}
	if err := proto.Unmarshal(others, m); err != nil || count == 0 {
		return err
	}

	var d recordDecoder
	slab := make([]oncelogv1.Record, count)
	*records = make([]*oncelogv1.Record, 0, count)
	for rest := bytes.Clone(data); len(rest) > 0; { // Connect reuses data.
		number, kind, tag := protowire.ConsumeTag(rest)
		if rest = rest[tag:]; number != field || kind != protowire.BytesType {
			rest = rest[protowire.ConsumeFieldValue(number, kind, rest):]
			continue
		}
		encoded, size := protowire.ConsumeBytes(rest)
		r := &slab[len(*records)]
		if !d.decodePlain(encoded, r) {
			if err := proto.Unmarshal(encoded, r); err != nil {
				return err
			}
		}
		*records, rest = append(*records, r), rest[size:]
	}
	return nil
}

// recordDecoder remembers the last time, which a record's neighbours often share.
type recordDecoder struct {
	encodedTime []byte
	time        *timestamppb.Timestamp
}

// The tags of Record's fields.
const (
	partitionTag = 1<<3 | byte(protowire.VarintType)
	offsetTag    = 2<<3 | byte(protowire.VarintType)
	timeTag      = 3<<3 | byte(protowire.BytesType)
	keyTag       = 4<<3 | byte(protowire.BytesType)
	valueTag     = 5<<3 | byte(protowire.BytesType)
	idTag        = 6<<3 | byte(protowire.BytesType)
)

// decodePlain returns false for a record with headers or anything unusual, which is left to the generic decoder.
func (d *recordDecoder) decodePlain(encoded []byte, r *oncelogv1.Record) bool {
	for len(encoded) > 0 {
		tag := encoded[0]
		n, size := protowire.ConsumeVarint(encoded[1:])
		if size < 0 {
			return false
		}
		encoded = encoded[1+size:]
		var content []byte
		if protowire.Type(tag&7) == protowire.BytesType {
			if n > uint64(len(encoded)) {
				return false
			}
			content, encoded = encoded[:n:n], encoded[n:]
		}
		switch tag {
		case partitionTag:
			r.Partition = int32(n)
		case offsetTag:
			r.Offset = int64(n)
		case timeTag:
			if r.Time != nil || !d.decodeTime(content) {
				return false
			}
			r.Time = d.time
		case keyTag:
			r.Key = content
		case valueTag:
			r.Value = content
		case idTag:
			r.Id = content
		default:
			return false
		}
	}
	return true
}

func (d *recordDecoder) decodeTime(encoded []byte) bool {
	if d.time != nil && bytes.Equal(encoded, d.encodedTime) {
		return true
	}
	t := new(timestamppb.Timestamp)
	if proto.Unmarshal(encoded, t) != nil {
		return false
	}
	d.encodedTime, d.time = encoded, t
	return true
}
