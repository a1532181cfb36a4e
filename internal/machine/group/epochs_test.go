package group

import (
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

var billing = Cursor{Name: "billing", Partition: orders}

// asRead returns the cursor as a read names it.
func (r *rig) asRead(c Cursor) Cursor {
	c.Epoch = call(r, Unacked, UnackedRequest{Cursor: c}).Epoch
	return c
}

func TestALateAcknowledgementUndoesNoMove(t *testing.T) {
	for name, move := range map[string]func(*rig){
		"a seek":          func(r *rig) { call(r, Seek, SeekRequest{Cursor: billing}) },
		"an offset reset": func(r *rig) { call(r, Commit, commitOf(billing.Name, outside, orders, 0)) },
		"a deletion": func(r *rig) {
			call(r, Delete, Name{billing.Name})
			call(r, Open, OpenRequest{Cursor: billing})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				call(r, Ack, AckRequest{Cursor: billing, Before: 2})
				late := r.asRead(billing)
				call(r, Open, OpenRequest{Cursor: billing}) // A new reader is no move.
				r.restart()
				call(r, Ack, AckRequest{Cursor: late, Before: 3})

				// The move overtakes an acknowledgement that the leader has already let pass.
				r.beforeApply = func(shard.Op) {
					r.beforeApply = nil
					move(r)
				}
				refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: late, Before: 5})
				r.restart()
				refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: late, Offsets: []int64{0}})
				refused(r, fault.CursorFenced, Unacked, UnackedRequest{Cursor: late, From: 5})
				r.wantOffset(billing.Name, orders, 0)
				call(r, Ack, AckRequest{Cursor: r.asRead(billing), Before: 1})
				call(r, Ack, AckRequest{Cursor: billing, Offsets: []int64{1}})
				r.wantOffset(billing.Name, orders, 2)
			})
		})
	}
}

func TestTheEpochOfACursorThatDoesNotExistHoldsUntilASeek(t *testing.T) {
	withRig(t, func(r *rig) {
		unborn := billing
		unborn.Epoch = UnbornEpoch
		call(r, Ack, AckRequest{Cursor: unborn, Before: 1})
		call(r, Ack, AckRequest{Cursor: unborn, Before: 2})
		born := r.asRead(billing)
		call(r, Seek, SeekRequest{Cursor: billing})
		refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: unborn, Before: 3})

		call(r, Delete, Name{billing.Name})
		refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: born, Before: 3})
		refused(r, fault.UnknownGroup, Describe, Name{billing.Name})
	})
}

func TestAnOffsetResetOutranksWhatATransactionStagedBeforeIt(t *testing.T) {
	for rules, want := range map[uint16]int64{shard.Rules1: 9, shard.Rules2: 0} {
		withRig(t, func(r *rig) {
			r.rules = rules
			call(r, Ack, AckRequest{Cursor: billing, Before: 5})
			call(r, Begin, BeginRequest{ProducerID: 7, Txn: 1})
			call(r, Ack, AckRequest{Cursor: billing, Before: 9, Txn: &Producer{ID: 7}})
			call(r, Commit, commitOf(billing.Name, outside, orders, 0))
			r.restart()
			call(r, Marker, MarkerRequest{ProducerID: 7, Txn: 1, Commit: true})
			r.wantOffset(billing.Name, orders, want)
		})
	}
}

func TestACursorFromTheFirstRulesGainsAnEpoch(t *testing.T) {
	withRig(t, func(r *rig) {
		r.rules = shard.Rules1
		call(r, Seek, SeekRequest{Cursor: billing, Offset: 3})
		if epoch := r.asRead(billing).Epoch; epoch != AnyEpoch {
			t.Fatalf("a read gave epoch %d, which an older replica would not check", epoch)
		}
		r.rules = shard.Rules2
		late := r.asRead(billing)
		call(r, Ack, AckRequest{Cursor: late, Before: 4})
		call(r, Seek, SeekRequest{Cursor: billing})
		refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: late, Before: 5})
	})
}
