package batch

import (
	"bytes"

	"github.com/oncelog/oncelog/internal/record"
)

// Decoder turns batches back into records. One goroutine uses it at a time.
type Decoder struct {
	Partition int32
	// ID says where IDs are. A header that holds one moves to the record's ID.
	ID IDSource

	headers []record.Header // unused part of a slab that many records share
	names   [8]string       // the header names last seen at each place, to be shared
}

const headerSlabSize = 128

// Append adds b's records to dst; a marker has none. Their keys and values point into b
// if it is not compressed, so b must then be left alone for as long as they are used.
func (d *Decoder) Append(dst []record.Record, b Batch) ([]record.Record, error) {
	if b.Control() {
		return dst, nil
	}
	var it Iter
	defer it.Close()
	it.Reset(b)
	if b.Codec() != None {
		it.data = bytes.Clone(it.data)
	}
	for it.Next() {
		dst = append(dst, record.Record{Partition: d.Partition, Offset: it.Offset, Time: it.Time.Std(), Key: it.Key, Value: it.Value})
		out := &dst[len(dst)-1]
		if d.ID.Key {
			out.ID = string(it.Key)
		}
		if it.headerCount > 0 {
			d.decodeHeaders(out, &it.Record)
		}
	}
	return dst, it.Err()
}

func (d *Decoder) decodeHeaders(out *record.Record, r *Record) {
	n := 0
	for key, value := range r.Headers() {
		if string(key) == NanosHeader {
			if _, ok := parseNanos(value); ok {
				continue
			}
		}
		if d.ID.Header != "" && string(key) == d.ID.Header {
			out.ID = string(value)
			continue
		}
		if n == 0 && len(d.headers) < r.headerCount {
			d.headers = make([]record.Header, max(r.headerCount, headerSlabSize))
		}
		name := &d.names[n%len(d.names)]
		if *name != string(key) {
			*name = string(key)
		}
		d.headers[n] = record.Header{Key: *name, Value: value}
		n++
	}
	if n > 0 {
		out.Headers, d.headers = d.headers[:n:n], d.headers[n:]
	}
}
