package partition

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// copyOf returns a stretch that has one record.
func copyOf(from, to, at int64) *copyCommand {
	b := batch.Build(nil, []record.Record{{Value: []byte("copied")}}, batch.Options{Now: time.UnixMilli(1e12)})
	b.SetBaseOffset(at)
	return &copyCommand{Copy: Copy{From: from, To: to, Begin: true, Batches: b, Epoch: 3, SourceEnd: 40, CurrentMs: 1e12}, version: 1, count: 1}
}

func (b *bare) mirroredBy(version uint64, m Mirroring) *bare {
	b.do(Configure, &Config{Version: version, Settings: must(settings.ParseTopic(nil)), Partitions: 1, Keys: testKeys, Mirror: m})
	return b
}

func TestACopyTakesEachStretchOnceAndInOrder(t *testing.T) {
	b := newBare(t).mirroredBy(1, Mirroring{Name: "m", Copying: true})
	first := new(copyCommand)
	if err := first.DecodeCompact(fixture(t, "copy-v1.bin", copyOf(7, 12, 9).AppendCompact(nil))); err != nil {
		t.Fatal(err)
	}
	expect := func(what string, reply any, refusal error, want Ends) {
		t.Helper()
		if err, _ := reply.(error); !errors.Is(err, refusal) || b.Ends() != want {
			t.Fatalf("%s gave %v and %+v, want %v and %+v", what, reply, b.Ends(), refusal, want)
		}
	}
	// Readers are told no end past the last record.
	ends := Ends{Start: 7, Stable: 10, High: 10, Next: 12, Deleted: 7}
	expect("the first stretch", b.do(copyEntry, first), nil, ends)
	if got, want := b.CopyProgress().CopyState, (CopyState{true, 3, 40, 1e12, int64(len(first.Batches))}); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
	expect("a repeat", b.do(copyEntry, first), nil, ends)
	expect("one after a lost one", b.do(copyEntry, copyOf(13, 15, 14)), fault.OffsetConflict, ends)
	expect("one that overlaps", b.do(copyEntry, copyOf(9, 15, 9)), fault.OffsetConflict, ends)

	b.mirroredBy(2, Mirroring{Name: "m"})
	expect("one after a pause", b.do(copyEntry, copyOf(12, 15, 14)), fault.WriterFenced, ends)
	b.mirroredBy(3, Mirroring{})
	ends.Next = 40
	expect("one after the promotion", b.do(copyEntry, copyOf(40, 45, 44)), fault.WriterFenced, ends)
	expect("a late end", b.do(NoteSourceEnd, new(int64(50))), fault.WriterFenced, ends)
}

func TestAQueueFollowsTheNewestPositionUntilItIsMovedHere(t *testing.T) {
	b := newBare(t).mirroredBy(1, Mirroring{Name: "m", Copying: true})
	b.do(copyEntry, copyOf(0, 12, 9))
	ref := queue.Ref{Name: "jobs", Incarnation: 1}
	follow := func(start int64, asOf uint64, want queue.Following) {
		t.Helper()
		open := queue.OpenRequest{Queue: ref, Policy: queue.Policy{Attempts: 1, InFlight: 1, Lease: time.Second}, Start: start}
		if got := b.do(queue.Follow, &queue.FollowRequest{Open: open, AsOf: asOf}); !reflect.DeepEqual(got, &want) {
			t.Fatalf("following %d as of %d gave %+v, want %+v", start, asOf, got, want)
		}
	}
	follow(30, 5, queue.Following{Start: 30}) // It is ahead of the copy.
	follow(8, 4, queue.Following{Start: 30})
	follow(8, 5, queue.Following{Start: 8})
	b.do(queue.Seek, &queue.SeekRequest{Queue: ref, Start: 2})
	follow(35, 6, queue.Following{Own: true, Start: 2})
}
