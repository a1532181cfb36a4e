package batch

import (
	"bytes"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Decoder turns batches back into records. One goroutine uses it at a time.
type Decoder struct {
	Partition int32
	// ID says where IDs are. A header that holds a whole one moves to the record's ID.
	ID IDSource

	headers []record.Header // unused part of a slab that many records share
	names   [8]string       // the header names last seen at each place, to be shared
	maker   *eventid.Maker  // nil until an ID has Parts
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
		if d.ID.Parts != nil {
			out.ID = d.makeID(&it.Record)
		}
		if it.headerCount > 0 {
			d.decodeHeaders(out, &it.Record)
		} else if !d.ID.Key && d.ID.Parts == nil && !it.appendTime {
			dst = d.appendPlain(dst, &it)
		}
	}
	return dst, it.Err()
}

func (d *Decoder) makeID(r *Record) string {
	if d.maker == nil {
		d.maker = new(eventid.Maker)
	}
	id, _ := r.MakeID(d.maker, d.ID.Parts) // A record stored under other settings may have none to show.
	return string(id)
}

// appendPlain adds the plain records that come next, and leaves it.Record stale but for its Index.
func (d *Decoder) appendPlain(dst []record.Record, it *Iter) []record.Record {
	data, left := it.data, it.left
	timeDelta, at := -1, time.Time{} // Neighbours tend to share a time.
	for p := new(plain); left > 0; left-- {
		size := p.read(data)
		if size == 0 {
			break
		}
		if p.timeDelta != timeDelta {
			timeDelta, at = p.timeDelta, Time{Millis: it.baseTime + int64(p.timeDelta)}.Std()
		}
		// Setting the fields in place spares a copy of the whole record.
		dst = slices.Grow(dst, 1)[:len(dst)+1]
		out := &dst[len(dst)-1]
		out.Partition, out.Offset, out.Time = d.Partition, it.baseOffset+int64(p.offsetDelta), at
		out.Key, out.Value, out.ID, out.Headers = p.key.in(data), p.value.in(data), "", nil
		data = data[size:]
	}
	it.data, it.Index, it.left = data, it.Index+int(it.left-left), left
	return dst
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
