package broker

import (
	"testing"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/record"
)

func TestAddedPartitionsWaitForTheCursorsOfTheWholeTopic(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		ctx, values := r.t.Context(), settings.Values{"retention.cursors": "consume"}
		topic, _, err := r.CreateTopic(ctx, NewTopic{Name: "q", Partitions: 2, Replicas: Default, Settings: values})
		r.check(nil, err)
		for name, count := range map[string]int{"fast": 2, "slow": 2, "first-only": 1} {
			for _, p := range PartitionsOf(topic)[:count] {
				r.check(r.OpenCursor(ctx, name, p, record.Position{}))
			}
		}
		topic, err = r.AddPartitions(ctx, "q", 3, nil, false)
		r.check(nil, err)
		r.c = Cursor{Name: "fast", Partition: PartitionsOf(topic)[2]}
		r.append(5)
		r.check(r.AckCursor(ctx, r.c, 5, nil, nil))

		machine, _, err := r.node.Replica(r.c.Partition)
		r.check(nil, err)
		r.check(nil, machine.Maintain(ctx))
		if ends, err := r.Tell(ctx, r.c.Partition); err != nil || ends.Start != 0 {
			r.t.Errorf("records that a cursor has not read were deleted: %+v, %v", ends, err)
		}
		for name, want := range map[string]int64{"fast": 0, "slow": 5, "first-only": 0} {
			d, err := r.DescribeGroup(ctx, name)
			r.check(nil, err)
			var got int64
			for _, lag := range r.ExactLags(ctx, d) {
				got += lag.Records
			}
			if got != want {
				r.t.Errorf("%s has a lag of %d, want %d", name, got, want)
			}
		}
	})
}

func TestAddedPartitionsWaitForAKafkaGroupThatHasYetToCommitThere(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		ctx, values := r.t.Context(), settings.Values{"retention.cursors": "consume"}
		topic, _, err := r.CreateTopic(ctx, NewTopic{Name: "q", Partitions: 2, Replicas: Default, Settings: values})
		r.check(nil, err)
		commit := func(name string, p Partition, offset int64) {
			r.check(nil, r.CommitOffsets(ctx, name, group.Identity{Generation: -1}, []group.Offset{{Partition: p, Offset: offset}}, nil)[0])
		}
		commit("slow", PartitionsOf(topic)[0], 0)
		commit("slow", PartitionsOf(topic)[1], 0)
		commit("first-only", PartitionsOf(topic)[0], 0)
		topic, err = r.AddPartitions(ctx, "q", 3, nil, false)
		r.check(nil, err)
		r.c.Partition = PartitionsOf(topic)[2]
		r.append(5)
		machine, _, err := r.node.Replica(r.c.Partition)
		r.check(nil, err)
		for _, step := range []struct {
			name  string
			start int64
		}{{"fast", 0}, {"slow", 5}} {
			commit(step.name, r.c.Partition, 5)
			r.check(nil, machine.Maintain(ctx))
			if ends, err := r.Tell(ctx, r.c.Partition); err != nil || ends.Start != step.start {
				r.t.Errorf("once %s has read it, the log is %+v, %v", step.name, ends, err)
			}
		}
	})
}
