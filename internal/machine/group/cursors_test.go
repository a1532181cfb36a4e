package group

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func (r *rig) open(name string) Cursor {
	r.t.Helper()
	c := Cursor{Name: name, Partition: orders}
	c.Reader = call(r, Open, OpenRequest{Cursor: c}).Reader
	return c
}

func (r *rig) wantUnacked(c Cursor, want string) {
	r.t.Helper()
	var got []string
	for _, span := range call(r, Unacked, UnackedRequest{Cursor: c, Max: 100}).Ranges {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("%d-%d", span.From, span.To), fmt.Sprint(int64(math.MaxInt64))))
	}
	if got := strings.Join(got, " "); got != want {
		r.t.Fatalf("unacknowledged: %s, want %s", got, want)
	}
}

func TestPositionAdvancesAsHolesClose(t *testing.T) {
	withRig(t, func(r *rig) {
		r.extent.End = 10
		c := r.open("c")
		call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{5, 1, 2, 2, 8}})
		r.restart()
		r.wantUnacked(c, "0-1 3-5 6-8 9-")
		call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{0}})
		r.wantOffset("c", orders, 3)
		call(r, Ack, AckRequest{Cursor: c, Before: 5})
		refused(r, fault.OffsetOutOfRange, Ack, AckRequest{Cursor: c, Offsets: []int64{6, 10}})
		refused(r, fault.OffsetOutOfRange, Ack, AckRequest{Cursor: c, Offsets: []int64{-1}})
		refused(r, fault.OffsetOutOfRange, Seek, SeekRequest{Cursor: c, Offset: 11})
		r.wantUnacked(c, "6-8 9-")
		call(r, Seek, SeekRequest{Cursor: c, Offset: 2})
		r.wantUnacked(c, "2-")

		refused(r, fault.OffsetOutOfRange, Ack, AckRequest{Cursor: Cursor{Name: "typo", Partition: orders}, Before: 11})
		r.wantHeld(orders, GroupOffset{"c", 2})
	})
}

// However data records are spread, acknowledging just those, in any order, leaves no hole.
func TestOnlyDataNeedsAcknowledging(t *testing.T) {
	for seed := range uint64(50) {
		withRig(t, func(r *rig) {
			rng := rand.New(rand.NewPCG(seed, 2))
			r.extent.End = 0
			c := r.open("c")
			var unacked []int64
			for step := 0; step < 60 || len(unacked) > 0; step++ {
				for n := rng.IntN(3); step < 60 && n > 0; n-- {
					if r.noData[r.extent.End] = rng.IntN(2) == 0; !r.noData[r.extent.End] {
						unacked = append(unacked, r.extent.End)
					}
					r.extent.End++
				}
				rng.Shuffle(len(unacked), func(i, j int) { unacked[i], unacked[j] = unacked[j], unacked[i] })
				n := min(len(unacked), rng.IntN(3))
				state := call(r, Ack, AckRequest{Cursor: c, Offsets: unacked[:n]})
				unacked = unacked[n:]
				want := r.extent.End
				for _, offset := range unacked {
					want = min(want, offset)
				}
				if state.Offset != want || state.Holes > len(unacked) {
					t.Fatalf("seed %d: the cursor is %+v with %v unacknowledged", seed, state, unacked)
				}
			}
		})
	}
}

func TestCompactedHolesCloseButDeletedOnesDoNot(t *testing.T) {
	withRig(t, func(r *rig) {
		c := r.open("c")
		call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{1, 3, 5, 20}})
		r.noData[2], r.noData[4] = true, true
		call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{0}})
		r.wantUnacked(c, "6-20 21-")

		r.extent.Start, r.extent.DeletedEnd = 10, 10
		call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{30}})
		r.wantUnacked(c, "6-20 21-30 31-")
		refused(r, fault.OffsetOutOfRange, Seek, SeekRequest{Cursor: c, Offset: 9})
		r.wantUnacked(r.open("new"), "10-")
	})
}

func TestAMillionHolesAreDurableAndOneMoreIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		c := r.open("c")
		for done := 0; done < HolesMax; {
			offsets := make([]int64, min(AckOffsetsMax, HolesMax-done))
			for i := range offsets {
				offsets[i] = int64(2*(done+i) + 1)
			}
			done = call(r, Ack, AckRequest{Cursor: c, Offsets: offsets}).Holes
		}
		r.restart()
		if size := len(r.checkpoint(r.m)); size > 3*HolesMax {
			t.Errorf("the checkpoint has %d bytes", size)
		}
		const beyond = 2*HolesMax + 5
		refused(r, fault.TooManyHoles, Ack, AckRequest{Cursor: c, Offsets: []int64{2 * HolesMax, beyond}})
		if got := call(r, Unacked, UnackedRequest{Cursor: c, From: 2*HolesMax - 2, Max: 5}).Ranges; len(got) != 2 || got[1].From != 2*HolesMax {
			t.Fatalf("after a refusal the last holes are %v", got)
		}
		if state := call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{0, beyond}}); state.Holes != HolesMax || state.Offset != 2 {
			t.Fatalf("closing one hole and opening another gave %+v", state)
		}
		if call(r, Ack, AckRequest{Cursor: c, Before: beyond}); r.m.Stats().Holes != 0 {
			t.Fatalf("%d holes are still counted", r.m.Stats().Holes)
		}
	})
}

func TestACursorHasOneReader(t *testing.T) {
	withRig(t, func(r *rig) {
		anyone := Cursor{Name: "c", Partition: orders}
		fenced := func(c Cursor) {
			t.Helper()
			refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: c, Before: 50})
			refused(r, fault.CursorFenced, Unacked, UnackedRequest{Cursor: c})
			refused(r, fault.CursorFenced, Seek, SeekRequest{Cursor: c})
		}
		first, second := r.open("c"), r.open("c")
		fenced(first)
		call(r, Ack, AckRequest{Cursor: anyone, Before: 1})
		call(r, Ack, AckRequest{Cursor: second, Before: 2})
		call(r, Seek, SeekRequest{Cursor: anyone})
		fenced(second)

		third := r.open("c")
		call(r, Delete, Name{"c"})
		fourth := r.open("c")
		fenced(third)

		who := r.joinAlone("c")
		fenced(fourth)
		refused(r, fault.GroupNotEmpty, Open, OpenRequest{Cursor: anyone})
		refused(r, fault.GroupNotEmpty, Ack, AckRequest{Cursor: anyone, Before: 1})
		call(r, Leave, LeaveRequest{Group: "c", Members: []Identity{who}})
		fenced(fourth)
		r.wantUnacked(r.open("c"), "0-")
	})
}

func TestKafkaCommitsKeepAcknowledgementsThatLieAhead(t *testing.T) {
	withRig(t, func(r *rig) {
		call(r, Ack, AckRequest{Cursor: r.open("c"), Offsets: []int64{1, 4, 5, 6, 9}})
		call(r, Commit, commitOf("c", outside, orders, 5))
		r.restart()
		r.wantOffset("c", orders, 5)
		r.wantUnacked(r.open("c"), "7-9 10-")
		call(r, Commit, commitOf("c", outside, orders, 2))
		r.wantUnacked(r.open("c"), "2-")
	})
}

func TestCursorMovesInATransaction(t *testing.T) {
	withRig(t, func(r *rig) {
		c, txn := r.open("c"), &Producer{ID: 7}
		for n, commit := range []bool{false, true} {
			call(r, Begin, BeginRequest{ProducerID: 7, Txn: uint64(n + 1)})
			call(r, Ack, AckRequest{Cursor: c, Before: 3, Txn: txn})
			call(r, Ack, AckRequest{Cursor: c, Offsets: []int64{5}, Txn: txn})
			r.restart()
			r.wantHeld(orders, GroupOffset{"c", 0})
			refused(r, fault.UnstableOffset, Open, OpenRequest{Cursor: c})
			refused(r, fault.UnstableOffset, Seek, SeekRequest{Cursor: c})
			call(r, Marker, MarkerRequest{ProducerID: 7, Txn: uint64(n + 1), Commit: commit})
		}
		r.wantUnacked(c, "3-5 6-")
	})
}
