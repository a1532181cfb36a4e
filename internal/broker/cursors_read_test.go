package broker

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// cursorRig is a node with default settings in simulated time, and a cursor on its one topic.
type cursorRig struct {
	*Broker
	t     *testing.T
	c     Cursor
	clock *leapingClock
}

// leapingClock lets days elapse without every timer in them firing.
type leapingClock struct {
	began time.Time
	leapt atomic.Int64
}

func (c *leapingClock) Read() (int64, time.Duration) {
	now := time.Now().Add(time.Duration(c.leapt.Load()))
	return now.UnixNano(), now.Sub(c.began)
}

func withCursorRig(t *testing.T, story func(cursorRig)) {
	synctest.Test(t, func(t *testing.T) {
		clock := &leapingClock{began: time.Now()}
		b, err := open(node.Config{Dir: "data", FS: memfs.New(), Clock: clock})
		r := cursorRig{b, t, Cursor{Name: "c"}, clock}
		r.check(nil, err)
		defer b.node.Close()
		_, _, err = b.CreateTopic(t.Context(), NewTopic{Name: "t", Partitions: 1, Replicas: Default})
		r.check(nil, err)
		r.c.Partition, err = b.Partition(t.Context(), "t", 0)
		r.check(nil, err)
		story(r)
	})
}

func (r cursorRig) check(_ any, err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r cursorRig) append(n int) {
	r.t.Helper()
	r.check(r.Append(r.t.Context(), r.c.Partition, &partition.AppendRequest{Records: make([]record.Record, n)}))
}

func (r cursorRig) read(req cursor.Request) (offsets []int64, next int64) {
	r.t.Helper()
	batch, err := r.ReadCursor(r.t.Context(), r.c, req)
	r.check(nil, err)
	for _, record := range batch.Records {
		offsets = append(offsets, record.Offset)
	}
	return offsets, batch.Next
}

func TestAWaitingReadStartsAgainAfterASeek(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		r.append(2)
		r.check(r.AckCursor(r.t.Context(), r.c, 2, nil, nil))
		go func() {
			time.Sleep(time.Second)
			r.check(r.SeekCursor(r.t.Context(), r.c, record.Earliest, false))
			r.append(1)
		}()
		// Given only offset 2, the reader would acknowledge through it, and undo the seek.
		if got, _ := r.read(cursor.Request{Wait: time.Minute}); len(got) == 0 || got[0] != 0 {
			t.Errorf("the read gave offsets %v, want those from 0 on", got)
		}
		synctest.Wait()
	})
}

func TestACursorReadsOnFromASegmentsFileIntoItsWriteBuffer(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		r.append(4)
		r.check(nil, r.driver.Checkpoint(r.t.Context()))
		r.append(2)
		r.check(r.AckCursor(r.t.Context(), r.c, 0, []int64{1, 3, 5}, nil))
		first, next := r.read(cursor.Request{MaxRecords: 10})
		rest, _ := r.read(cursor.Request{From: next, MaxRecords: 10})
		if !slices.Equal(slices.Concat(first, rest), []int64{0, 2, 4}) {
			t.Errorf("two reads gave offsets %v and %v, want 0, 2 and 4", first, rest)
		}
	})
}

func TestByDefaultAGroupsOffsetOutlastsAWeek(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		r.append(2)
		at := group.Offset{Partition: r.c.Partition, Offset: 1}
		r.check(nil, r.CommitOffsets(r.t.Context(), "g", group.Identity{Generation: -1}, []group.Offset{at}, nil)[0])
		r.clock.leapt.Store(int64(8 * 24 * time.Hour))
		time.Sleep(time.Hour)
		if got, err := r.GroupOffsets(r.t.Context(), "g", true, nil); err != nil || len(got) != 1 || got[0].Offset != 1 {
			t.Errorf("the group has the positions %+v: %v", got, err)
		}
	})
}
