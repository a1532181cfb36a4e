package record

import (
	"bytes"
	"slices"
)

// Clone returns copies of records that share no bytes with them.
func Clone(records []Record) []Record {
	copies := slices.Clone(records)
	for i := range copies {
		r := &copies[i]
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
		for j := range r.Headers {
			r.Headers[j].Value = bytes.Clone(r.Headers[j].Value)
		}
	}
	return copies
}
