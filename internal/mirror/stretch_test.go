package mirror

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// sourceLog is a partition as a fetch shows it, with the offsets of its committed records.
type sourceLog struct {
	reply     kmsg.FetchResponseTopicPartition
	committed []int64
	end       int64
}

// randomLog has plain, committed, aborted and compacted batches in every codec.
func randomLog(r *rand.Rand) *sourceLog {
	l, open := &sourceLog{}, map[int64][]int64{}
	end := func(producer int64) {
		commit := r.IntN(2) == 0
		if commit {
			l.committed = append(l.committed, open[producer]...)
		} else {
			l.reply.AbortedTransactions = append(l.reply.AbortedTransactions,
				kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: producer, FirstOffset: open[producer][0]})
		}
		b := batch.BuildMarker(nil, batch.Marker{ProducerID: producer, Commit: commit})
		b.SetBaseOffset(l.end)
		l.reply.RecordBatches, l.end = append(l.reply.RecordBatches, b...), l.end+1
		delete(open, producer)
	}
	for range 12 {
		producer, records := r.Int64N(3), make([]record.Record, 1+r.IntN(6))
		for i := range records {
			records[i].Value = bytes.Repeat(fmt.Append(nil, l.end+int64(i), ","), 20)
		}
		b := batch.Build(nil, records, batch.Options{Codec: batch.Codec(r.IntN(5)), Now: time.Unix(1, 0), Producer: &batch.Producer{ID: producer, Transactional: producer > 0}})
		b.SetBaseOffset(l.end)
		var kept []int64
		b, _ = batch.Filter(nil, b, func(rec *batch.Record) bool {
			keep := r.IntN(4) > 0
			if keep {
				kept = append(kept, rec.Offset)
			}
			return keep
		})
		l.reply.RecordBatches, l.end = append(l.reply.RecordBatches, b...), l.end+int64(len(records))
		if producer == 0 {
			l.committed = append(l.committed, kept...)
		} else if open[producer] = append(open[producer], kept...); len(open[producer]) > 0 && r.IntN(2) == 0 {
			end(producer)
		}
	}
	for producer := range int64(3) {
		if len(open[producer]) > 0 {
			end(producer)
		}
	}
	slices.Sort(l.committed)
	return l
}

func TestAStretchHasTheCommittedRecordsFromItsOffsetOn(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		l := randomLog(r)
		from, whole := r.Int64N(l.end), seed%2 == 0
		if !whole {
			l.reply.RecordBatches = l.reply.RecordBatches[:r.IntN(len(l.reply.RecordBatches))]
		}
		s, err := cut(&l.reply, from, -1, nil)
		var got []int64
		for b := range batch.All(s.batches) {
			_, damage := batch.Check(b)
			records, _ := new(batch.Decoder).Append(nil, b)
			if damage != nil || len(records) == 0 || b.ProducerID() >= 0 || b.Transactional() || b.BaseOffset() < from || b.LastOffset() != records[len(records)-1].Offset {
				t.Fatalf("seed %d: the batch at %d is not fit to store: %v", seed, b.BaseOffset(), damage)
			}
			for _, rec := range records {
				if got = append(got, rec.Offset); !bytes.HasPrefix(rec.Value, fmt.Append(nil, rec.Offset, ",")) {
					t.Fatalf("seed %d: offset %d has %q", seed, rec.Offset, rec.Value)
				}
			}
		}
		want := slices.DeleteFunc(l.committed, func(offset int64) bool { return offset < from || !whole && offset >= s.next })
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("seed %d, from %d: got %v and %v, want %v", seed, from, got, err, want)
		}
	}
}

func TestABadBatchEndsAStretchWithItsCause(t *testing.T) {
	good := batch.Build(nil, []record.Record{{Value: []byte("value")}}, batch.Options{Now: time.Unix(1, 0)})
	for cause, at := range map[string]int{"damaged batch for offset 1": len(good) - 2, "before 0.11": versionAt} {
		bad := slices.Clone(good)
		bad.SetBaseOffset(1)
		bad[at] = 1
		s, err := cut(&kmsg.FetchResponseTopicPartition{RecordBatches: slices.Concat(good, bad)}, 0, -1, nil)
		if err == nil || !strings.Contains(err.Error(), cause) || s.next != 1 || !bytes.Equal(s.batches, good) {
			t.Errorf("%s: got to offset %d, with %v", cause, s.next, err)
		}
	}
}

func TestACopyThatNeverCatchesUpStillKnowsItsAge(t *testing.T) {
	at := position{current: 1}
	for second := int64(1); second <= 100; second++ { // It stays three seconds behind.
		at.reach(10*second, 10*(second+3), time.Unix(second, 0))
		if age := second - at.current/1000; second > 3 && (age < 3 || age > 6) {
			t.Fatalf("after %d seconds it takes itself to be %d behind", second, age)
		}
	}
}

func FuzzCut(f *testing.F) {
	for seed := range uint64(3) {
		f.Add(randomLog(rand.New(rand.NewPCG(seed, 0))).reply.RecordBatches, uint16(3*seed))
	}
	f.Fuzz(func(t *testing.T, data []byte, from uint16) {
		s, _ := cut(&kmsg.FetchResponseTopicPartition{RecordBatches: slices.Clone(data)}, int64(from), -1, nil)
		size := 0
		for b := range batch.All(s.batches) {
			if _, err := batch.Check(b); err != nil || b.Count() < 1 || b.Control() {
				t.Fatalf("the batch at %d is not fit to store: %v", b.BaseOffset(), err)
			}
			size += len(b)
		}
		if size != len(s.batches) || s.next < int64(from) {
			t.Fatalf("%d of %d bytes are whole batches, up to offset %d", size, len(s.batches), s.next)
		}
	})
}
