package partition

import (
	"sync"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

const (
	flagNative = 1 << iota
	flagExpect
	flagNamedIDs
	flagBehind
	flagHandover
	flagClaimed
	flagKeepRepeats
)

// appendCommand is an append that has passed the stateless checks.
type appendCommand struct {
	flags     int64
	version   uint64 // of the Config that it was checked by
	count     int32  // of records
	expect    int64
	writer    uint64
	session   Session
	txnNumber uint64 // of a native or a claimed append
	// A claimed append has a grant in place of its IDs.
	ids   idList
	grant *claim.Grant
	// batches is one Kafka batch, or a native append's several, each with base offset zero.
	batches []byte
}

func (c *appendCommand) has(flag int64) bool { return c.flags&flag != 0 }

// idCount returns how many of the records have an ID.
func (c *appendCommand) idCount() int {
	if c.grant != nil {
		return int(c.grant.IDs)
	}
	return c.ids.prints.Len()
}

// appendHead appends all that comes before the batches.
func (c *appendCommand) appendHead(dst []byte) []byte {
	dst = codec.AppendInts(dst, wireVersion, c.flags, int64(c.version), int64(c.count))
	if c.has(flagNative) {
		dst = codec.AppendInts(dst, c.expect, int64(c.writer), int64(c.session.ID), c.session.Sequence, int64(c.txnNumber))
	}
	if c.has(flagClaimed) {
		return c.grant.AppendTo(codec.AppendUints(dst, c.txnNumber))
	}
	return c.ids.prints.AppendTo(codec.AppendBytes(dst, c.ids.indexes))
}

// AppendCompact implements shard.Compact.
func (c *appendCommand) AppendCompact(dst []byte) []byte {
	return append(c.appendHead(dst), c.batches...)
}

// DecodeCompact implements shard.Compact.
func (c *appendCommand) DecodeCompact(data []byte) (err error) {
	d := newDecoder(data)
	*c = appendCommand{flags: d.Int(), version: uint64(d.Int()), count: int32(d.Int())}
	if c.has(flagNative) {
		c.expect, c.writer, c.session, c.txnNumber = d.Int(), uint64(d.Int()), Session{uint64(d.Int()), d.Int()}, uint64(d.Int())
	}
	if c.has(flagClaimed) {
		c.txnNumber = d.Uint()
		if c.grant = claim.ReadGrant(&d, c.count); d.Err() != nil {
			return d.Err()
		}
		c.batches = d.Data
		return batch.CheckHeader(c.batches)
	}
	c.ids.indexes = d.Bytes()
	if c.ids.prints, c.batches, err = idstore.ReadPrints(d.Data); err != nil {
		return err
	}
	if ids := c.ids.prints.Len(); len(c.ids.indexes) != 4*ids && (len(c.ids.indexes) > 0 || ids != int(c.count)) {
		return codec.ErrMalformed
	}
	return batch.CheckHeader(c.batches)
}

// scratchBytesMax is the largest buffer worth keeping for the next append.
const scratchBytesMax = 4 << 20

// scratch is the working memory of one append. It is pooled, so an idle partition has none.
type scratch struct {
	head, body []byte
	verdicts   []idstore.Verdict
	collector  collector
	visit      func(*batch.Record) error // collector.visit, bound once
}

var scratches = sync.Pool{New: func() any {
	s := new(scratch)
	s.visit = s.collector.visit
	return s
}}

func getScratch() *scratch { return scratches.Get().(*scratch) }

func (s *scratch) release() {
	if cap(s.head)+cap(s.body)+cap(s.collector.ids.prints.Data) > scratchBytesMax {
		return
	}
	s.collector.finder.release()
	s.head, s.body, s.collector.config = s.head[:0], s.body[:0], nil
	scratches.Put(s)
}
