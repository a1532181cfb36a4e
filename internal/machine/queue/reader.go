package queue

import (
	"slices"
	"sort"
	"sync"
	"weak"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

const (
	blockBytes = 128 << 10
	blocksMax  = 32
	// nearOffsets is how far apart two wanted records may be for one read to fetch both.
	nearOffsets = 256
)

// stored is a batch of data that a queue may give out.
type stored struct {
	batch.Batch
	once    sync.Once
	records []record.Record
	err     error
}

// block is all the batches with data in [from, next). It never changes.
type block struct {
	from, next  int64
	layout      uint64
	uncommitted bool
	batches     []stored
}

// cache has the blocks that were read last, so that small receives read and inflate a batch once and not
// each time. It holds them only until the next garbage collection, so it needs no limit in bytes.
type cache struct {
	mu     sync.Mutex
	blocks [blocksMax]weak.Pointer[block]
	last   int
}

func (c *cache) find(offset int64, layout uint64, uncommitted bool) *block {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range blocksMax {
		b := c.blocks[(c.last+blocksMax-i)%blocksMax].Value()
		if b != nil && b.from <= offset && offset < b.next && b.layout == layout && b.uncommitted == uncommitted {
			return b
		}
	}
	return nil
}

func (c *cache) add(b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = (c.last + 1) % blocksMax
	c.blocks[c.last] = weak.Make(b)
}

// reader finds records for one request.
type reader struct {
	l           *Leader
	uncommitted bool
	current     *block
}

// next returns the first batch with data that ends past from and starts below to, or nil.
func (r *reader) next(from, to int64) (*stored, error) {
	for from < to {
		if b := r.current; b == nil || from < b.from || from >= b.next {
			ends := r.l.log.Ends()
			if from, to = max(from, ends.Start), min(to, ends.High); from >= to {
				break
			}
			if err := r.load(from, to, ends); err != nil {
				return nil, err
			}
		}
		batches := r.current.batches
		if i := sort.Search(len(batches), func(i int) bool { return batches[i].NextOffset() > from }); i < len(batches) {
			if batches[i].BaseOffset() >= to {
				break
			}
			return &batches[i], nil
		}
		from = r.current.next
	}
	return nil, nil
}

func (r *reader) load(from, to int64, ends Ends) error {
	log := r.l.log.Segments
	layout := log.Layout()
	if r.current = r.l.cache.find(from, layout, r.uncommitted); r.current != nil {
		return nil
	}
	chunk, err := log.ReadBytes(nil, segment.Range{From: from, To: to, MaxBytes: blockBytes, AtLeastOne: true, Aborted: !r.uncommitted})
	if err != nil {
		return err
	}
	b := &block{from: from, next: min(chunk.Next, to), layout: layout, uncommitted: r.uncommitted}
	var hidden txnindex.Filter
	hidden.Reset(chunk.Aborted)
	for data := range batch.All(chunk.Data) {
		if b.from, b.next = min(b.from, data.BaseOffset()), max(b.next, data.NextOffset()); !hidden.Aborted(data) && !data.Control() {
			b.batches = append(b.batches, stored{Batch: data})
		}
	}
	if r.current = b; b.next <= ends.end(r.uncommitted) { // An open transaction may yet abort.
		r.l.cache.add(b)
	}
	return nil
}

// records returns a batch's records from an offset on. They are shared, and must not be changed.
func (r *reader) records(s *stored, from int64) ([]record.Record, error) {
	s.once.Do(func() {
		decoder := r.l.log.Decoder()
		s.records, s.err = decoder.Append(make([]record.Record, 0, s.Count()), s.Batch)
	})
	return s.records[sort.Search(len(s.records), func(i int) bool { return s.records[i].Offset >= from }):], s.err
}

// dense reports whether each of the batch's offsets has a record.
func (s *stored) dense() bool { return s.Count() == s.LastOffsetDelta()+1 }

// each calls visit on some rising offsets, until it returns false. The batch is nil for a record that the log no
// longer has. The record is nil too unless decode is set.
func (r *reader) each(offsets []int64, decode bool, visit func(i int, in *stored, rec *record.Record) bool) (err error) {
	var (
		in      *stored
		records []record.Record
		near    int // one past the last of the offsets that are worth reading together
	)
	start := r.l.log.Ends().Start
	for i, offset := range offsets {
		if in == nil || offset >= in.NextOffset() {
			for near = max(near, i+1); near < len(offsets) && offsets[near]-offsets[near-1] <= nearOffsets; {
				near++
			}
			if in, err = r.next(offset, offsets[near-1]+1); err == nil && in != nil && (decode || !in.dense()) {
				records, err = r.records(in, offset)
			} else {
				records = nil
			}
			if err != nil {
				return err
			}
		}
		for len(records) > 0 && records[0].Offset < offset {
			records = records[1:]
		}
		var more bool
		switch {
		case in == nil || offset < max(start, in.BaseOffset()):
			more = visit(i, nil, nil)
		case len(records) > 0 && records[0].Offset == offset:
			more = visit(i, in, &records[0])
		case in.dense():
			more = visit(i, in, nil)
		default:
			more = visit(i, nil, nil)
		}
		if !more {
			break
		}
	}
	return nil
}

// sizeOf is what a record counts for in a reply.
func sizeOf(r *record.Record) int {
	const recordBytesMin = 8
	size := recordBytesMin + len(r.Key) + len(r.Value) + len(r.ID)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// detach gives records their own copies of the bytes that they share with the cache, in one allocation.
func detach(records []record.Record) {
	size, headerCount := 0, 0
	for i := range records {
		size, headerCount = size+sizeOf(&records[i]), headerCount+len(records[i].Headers)
	}
	bytes, headers := make([]byte, 0, size), make([]record.Header, 0, headerCount)
	own := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		bytes = append(bytes, b...)
		return slices.Clip(bytes[len(bytes)-len(b):])
	}
	for i := range records {
		r := &records[i]
		if r.Key, r.Value = own(r.Key), own(r.Value); r.Headers == nil {
			continue
		}
		for _, h := range r.Headers {
			headers = append(headers, record.Header{Key: h.Key, Value: own(h.Value)})
		}
		r.Headers = slices.Clip(headers[len(headers)-len(r.Headers):])
	}
}
