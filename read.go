package oncelog

import (
	"context"
	"iter"
	"time"

	"github.com/oncelog/oncelog/internal/backend"
)

// ReadOption narrows or extends a read. With none, a read gives every committed record
// that the log holds when it starts.
type ReadOption func(*ReadOptions)

// ReadOptions is what a list of [ReadOption] amounts to.
type ReadOptions struct {
	From, To    Position
	Last        int64
	Key         []byte
	Follow      bool
	Uncommitted bool
}

// NewReadOptions applies opts in order.
func NewReadOptions(opts ...ReadOption) ReadOptions {
	var o ReadOptions
	for _, apply := range opts {
		apply(&o)
	}
	return o
}

// From starts at a position. If records at or after it have been deleted, reading an
// offset fails with [ErrOutOfRange] rather than skip them.
func From(p Position) ReadOption { return func(o *ReadOptions) { o.From = p } }

// FromOffset is From(AtOffset(offset)).
func FromOffset(offset int64) ReadOption { return From(AtOffset(offset)) }

// FromTime is From(AtTime(t)).
func FromTime(t time.Time) ReadOption { return From(AtTime(t)) }

// To stops before a position.
func To(p Position) ReadOption { return func(o *ReadOptions) { o.To = p } }

// ToOffset is To(AtOffset(offset)).
func ToOffset(offset int64) ReadOption { return To(AtOffset(offset)) }

// ToTime is To(AtTime(t)).
func ToTime(t time.Time) ReadOption { return To(AtTime(t)) }

// Last keeps only the newest n of the records that the other options select.
func Last(n int64) ReadOption { return func(o *ReadOptions) { o.Last = n } }

// WithKey keeps only the records with a key. The others are still read, and dropped.
func WithKey(key []byte) ReadOption { return func(o *ReadOptions) { o.Key = append([]byte{}, key...) } }

// Follow waits at the end for new records, without polling, until the context ends or [To] is reached.
func Follow() ReadOption { return func(o *ReadOptions) { o.Follow = true } }

// Uncommitted includes the records of open and aborted transactions, like Kafka's read_uncommitted.
func Uncommitted() ReadOption { return func(o *ReadOptions) { o.Uncommitted = true } }

// read yields the records of one of a topic's partitions, or of all for nil.
func (t *Topic) read(ctx context.Context, partition *int32, opts []ReadOption) iter.Seq2[Record, error] {
	o := NewReadOptions(opts...)
	sel := backend.Selection{
		Partition: partition, From: o.From, To: o.To, Last: o.Last, Key: o.Key, Follow: o.Follow, Uncommitted: o.Uncommitted,
	}
	return func(yield func(Record, error) bool) {
		for records, err := range t.backend.Read(ctx, sel) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			for i := range records {
				if !yield(Record(records[i]), nil) {
					return
				}
			}
		}
	}
}
