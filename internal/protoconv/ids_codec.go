package protoconv

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// idsField is the number of the IDs in a request to lock or commit them.
const idsField = 2

// unmarshalWithIDs decodes a request whose IDs share one copy of the input.
func unmarshalWithIDs(data []byte, m proto.Message, ids *[][]byte) error {
	const shortIDTag, typicalIDBytes = idsField<<3 | byte(protowire.BytesType), 32
	var others []byte
	found := make([][]byte, 0, len(data)/typicalIDBytes)
	for rest := bytes.Clone(data); len(rest) > 0; { // Connect reuses data.
		if len(rest) > 1 && rest[0] == shortIDTag && rest[1] < 0x80 && 2+int(rest[1]) <= len(rest) {
			end := 2 + int(rest[1])
			found, rest = append(found, rest[2:end:end]), rest[end:]
			continue
		}
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if number == idsField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(rest)
			id, _ := protowire.ConsumeBytes(rest[tag:size:size])
			found = append(found, id)
		} else {
			others = append(others, rest[:size]...)
		}
		rest = rest[size:]
	}
	err := proto.Unmarshal(others, m)
	*ids = found
	return err
}
