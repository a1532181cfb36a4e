package timekeeper

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/oncelog/oncelog/internal/shard"
)

// File is the name of the history in a data directory. See docs/format/directory.md.
const File = "clock"

const fileVersion = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encode(h *history) ([]byte, error) {
	body, err := shard.Marshal(h)
	return seal(append([]byte{fileVersion}, body...)), err
}

func seal(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func decode(data []byte) (h history, err error) {
	end := len(data) - crc32.Size
	switch {
	case end < 1 || binary.LittleEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli):
		return h, errors.New("its checksum does not match")
	case data[0] != fileVersion:
		return h, errors.New("its version is unknown")
	}
	if err = shard.Unmarshal(data[1:end], &h); err == nil && (len(h.Spans) == 0 || len(h.Spans) > spansMax) {
		err = errors.New("it has no spans, or too many")
	}
	return h, err
}
