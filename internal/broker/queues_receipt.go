package broker

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/shard"
)

// receiptBytesMax is the length of the longest receipt.
const receiptBytesMax = 74

// receiptVersion begins a receipt's bytes. It makes the text begin with a letter, which no command takes for a flag.
const receiptVersion = 1

// receipt names one lease on one record. Its text is base64url of the version, these numbers as
// varints, and a checksum. It is no secret: rights are checked each time that it is used.
type receipt struct {
	partition   shard.ID
	incarnation uint64
	lease       queue.Lease
	offset      int64
}

// sealOf returns where the checksums of a queue's receipts start from. With it, a receipt
// of another queue, or of another cluster, cannot pass for one of this queue.
func sealOf(name string, topic meta.UUID) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(topic[:]), crc32.IEEETable, []byte(name))
}

// receiptCoder is the space in which one call writes and reads its receipts, so that each needs none of its own.
type receiptCoder struct {
	data, text [receiptBytesMax]byte
}

// write returns a receipt's text, which is valid until the next call.
func (c *receiptCoder) write(r receipt, seal uint32) []byte {
	data := codec.AppendUints(append(c.data[:0], receiptVersion), uint64(r.partition), r.incarnation, r.lease.Epoch, r.lease.Number, uint64(r.offset))
	return base64.RawURLEncoding.AppendEncode(c.text[:0], binary.BigEndian.AppendUint32(data, crc32.Update(seal, crc32.IEEETable, data)))
}

// read returns a receipt's numbers. They are sound only if they give the same text again.
func (c *receiptCoder) read(text string) (r receipt, ok bool) {
	if len(text) > receiptBytesMax {
		return r, false
	}
	data, err := base64.RawURLEncoding.AppendDecode(c.data[:0], append(c.text[:0], text...))
	if err != nil || len(data) == 0 || data[0] != receiptVersion {
		return r, false
	}
	d := codec.Decoder{Data: data[1:]}
	r = receipt{shard.ID(d.Uint()), d.Uint(), queue.Lease{Epoch: d.Uint(), Number: d.Uint()}, int64(d.Uint())}
	return r, d.Err() == nil && len(d.Data) == crc32.Size && r.offset >= 0 && r.offset < math.MaxInt64
}
