package mirror

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/storage/batch"
)

// A stretch is what a fetch brought for one partition, as far as it can be stored.
type stretch struct {
	// batches hold the committed records below next.
	batches []byte
	next    int64
	// epoch is that of the last batch, stored or not.
	epoch int32
	// seen says that the source sent a whole batch, and holes that it has none or only some of the records at some offsets.
	seen, holes bool
	// diverged says that the source contradicts the anchor.
	diverged bool
}

// Every format of Kafka's starts with an offset and a length, and has its version in the same place.
const (
	lengthAt, lengthEnd = 8, 12
	versionAt           = 16
)

// cut makes a stretch of a fetch's batches, in their place. It decodes only those that have lost records,
// or that hold the anchor, which may be nil. With an error, the stretch has what came before the bad batch.
func cut(reply *kmsg.FetchResponseTopicPartition, next int64, epoch int32, last *anchor) (s stretch, err error) {
	data := reply.RecordBatches
	s = stretch{batches: data[:0], next: next, epoch: epoch}
	aborted := newAborts(reply.AbortedTransactions)
	for len(data) > versionAt && int64(len(data)) >= lengthEnd+int64(binary.BigEndian.Uint32(data[lengthAt:])) { // The last may be cut short.
		if version := data[versionAt]; version < 2 {
			return s, fmt.Errorf("offset %d is in message format %d, of Kafka before 0.11, which cannot be copied", s.next, version)
		}
		b, err := batch.Check(data)
		if err != nil {
			return s, fmt.Errorf("the source sent a damaged batch for offset %d: %w", s.next, err)
		}
		data, s.seen = data[len(b):], true
		committed := aborted.committed(b)
		if last != nil {
			if s.diverged, err = last.contradicts(b, committed, next); s.diverged || err != nil {
				return s, err
			}
		}
		if err := s.add(b, committed); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s *stretch) add(b batch.Batch, committed bool) error {
	base, next, epoch := b.BaseOffset(), b.NextOffset(), b.LeaderEpoch()
	if next <= s.next {
		return nil
	}
	holes := base > s.next || b.Count() <= b.LastOffsetDelta()
	if committed {
		kept, err := batch.Adopt(b, s.next)
		if err != nil {
			return err
		}
		if base < s.next { // It was built anew, and may not fit where it was.
			s.batches = slices.Clip(s.batches)
		}
		s.batches = append(s.batches, kept...)
	}
	s.next, s.epoch, s.holes = next, epoch, s.holes || holes
	return nil
}

// aborts follows a fetch's aborted transactions through its batches.
type aborts struct {
	ahead []kmsg.FetchResponseTopicPartitionAbortedTransaction // by first offset
	open  map[int64]bool                                       // by producer
}

func newAborts(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) aborts {
	if len(listed) == 0 {
		return aborts{}
	}
	slices.SortFunc(listed, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	return aborts{listed, map[int64]bool{}}
}

// committed reports whether the next batch holds data that was not aborted.
func (a *aborts) committed(b batch.Batch) bool {
	for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.LastOffset(); a.ahead = a.ahead[1:] {
		a.open[a.ahead[0].ProducerID] = true
	}
	if !b.Control() {
		return !b.Transactional() || !a.open[b.ProducerID()]
	}
	if m, err := b.Marker(); err == nil && !m.Commit {
		delete(a.open, b.ProducerID())
	}
	return false
}
