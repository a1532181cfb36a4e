package broker

import (
	"errors"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/record"
)

func TestASeekTogetherMovesAllOrNone(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		ctx := r.t.Context()
		topic, _, err := r.CreateTopic(ctx, NewTopic{Name: "pair", Partitions: 2, Replicas: Default})
		r.check(nil, err)
		r.check(r.AppendRouted(ctx, topic, slices.Repeat([]record.Record{{Partition: 0}, {Partition: 1}}, 5), true))
		p := PartitionsOf(topic)
		opened, err := r.OpenCursor(ctx, "both", p[1], record.AtOffset(1))
		r.check(nil, err)
		plan, err := r.PlanSeek(ctx, "both", p, record.AtOffset(4))
		r.check(nil, err)
		seek := func(want error, moves []group.Move, at ...int64) {
			r.t.Helper()
			err := r.SeekTogether(ctx, &group.SeekTogetherRequest{Name: "both", Moves: moves})
			now, failed := r.PlanSeek(ctx, "both", p, record.Latest)
			if r.check(nil, failed); !errors.Is(err, want) || now[0].From != at[0] || now[1].From != at[1] {
				r.t.Fatalf("the seek gave %v and left %v, want %v and %v", err, now, want, at)
			}
		}
		seek(fault.InvalidRequest, nil, -1, 1)
		seek(fault.InvalidRequest, []group.Move{plan[0], plan[0]}, -1, 1)
		seek(fault.OffsetOutOfRange, []group.Move{plan[0], {Partition: p[1], From: 1, To: 6}}, -1, 1)
		reader := Cursor{Name: "both", Partition: p[1], Reader: opened.Reader}
		r.check(r.AckCursor(ctx, reader, 2, nil, nil))
		seek(fault.OffsetConflict, plan, -1, 2)
		plan[1].From = 2
		seek(nil, plan, 4, 4)
		seek(nil, plan, 4, 4)
		if _, err := r.AckCursor(ctx, reader, 5, nil, nil); !errors.Is(err, fault.CursorFenced) {
			r.t.Errorf("the old reader's acknowledgement gave %v", err)
		}
	})
}
