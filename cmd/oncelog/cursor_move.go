package main

import (
	"context"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/model/record"
)

// cursorMove is the part of a cursor that seek or skip acts on.
type cursorMove struct {
	topic     string
	partition *int32
	dryRun    bool
	// single refuses to act on several partitions.
	single bool
}

// movedPosition is a row of their result.
type movedPosition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Position  int64  `json:"position"`
	Skipped   *int64 `json:"skipped,omitempty"`
}

func (m *cursorMove) flags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&m.topic, "topic", "", "the `TOPIC` to move in")
	partitionFlag(cmd.Flags(), &m.partition, "only this partition, not each of them")
	cmd.Flags().BoolVar(&m.dryRun, "dry-run", false, "say where the cursor would go, and move nothing")
}

// run tries the move in every partition before it makes it in any, so that a bad one moves none.
func (m *cursorMove) run(ctx context.Context, a *app, name string, move func(ref *oncelogv1.CursorRef, dryRun bool) (movedPosition, error)) error {
	if m.topic == "" {
		return usagef("--topic is needed")
	}
	partitions, topicID, err := a.choosePartitions(ctx, m.topic, m.partition)
	if err != nil {
		return err
	}
	if m.single && len(partitions) > 1 {
		return usagef("topic %q has %d partitions: name one with --partition, or give --all-partitions to skip records in each", m.topic, len(partitions))
	}
	moved := make([]movedPosition, len(partitions))
	for _, dryRun := range []bool{true, false} {
		for i, index := range partitions {
			if moved[i], err = move(&oncelogv1.CursorRef{Name: name, Topic: m.topic, TopicId: topicID, Partition: index}, dryRun); err != nil {
				return err
			}
			moved[i].Topic, moved[i].Partition = m.topic, index
		}
		if m.dryRun {
			a.notef("dry run: the cursor has not moved")
			break
		}
	}
	return a.print(moved, func(t *table) {
		header := []any{"TOPIC", "PARTITION", "POSITION"}
		if moved[0].Skipped != nil {
			header = append(header, "SKIPPED")
		}
		t.row(header...)
		for _, p := range moved {
			cells := []any{p.Topic, p.Partition, p.Position}
			if p.Skipped != nil {
				cells = append(cells, *p.Skipped)
			}
			t.row(cells...)
		}
	})
}

// choosePartitions returns the one partition that was asked for, or else all of a topic's.
// It also returns the topic's ID, so that no later step reaches another topic of the name.
func (a *app) choosePartitions(ctx context.Context, topic string, only *int32) ([]int32, string, error) {
	topics, err := stub(a, oncelogv1connect.NewTopicServiceClient)
	if err != nil {
		return nil, "", err
	}
	res, err := topics.DescribeTopic(ctx, &oncelogv1.DescribeTopicRequest{Name: topic})
	if err != nil {
		return nil, "", err
	}
	if only != nil {
		return []int32{*only}, res.Topic.Id, nil
	}
	all := make([]int32, res.Topic.Partitions)
	for i := range all {
		all[i] = int32(i)
	}
	return all, res.Topic.Id, nil
}

func newCursorSeek(a *app) *cobra.Command {
	var m cursorMove
	var to record.Position
	cmd := &cobra.Command{
		Use: "seek NAME --topic TOPIC --to POSITION", Short: "Move a cursor or an empty group, creating it if need be", Args: cobra.ExactArgs(1),
		Example: "  oncelog cursor seek billing --topic orders --to -2h",
	}
	m.flags(cmd)
	positionFlag(cmd.Flags(), &to, "to", "the next record to read: earliest, latest, an offset, a time or an age")
	return a.newCursor(cmd, func(ctx context.Context, cursors oncelogv1connect.CursorServiceClient, args []string) error {
		if to.Kind == record.PositionUnset {
			return usagef("--to is needed")
		}
		return m.run(ctx, a, args[0], func(ref *oncelogv1.CursorRef, dryRun bool) (movedPosition, error) {
			res, err := cursors.SeekCursor(ctx, &oncelogv1.SeekCursorRequest{Cursor: ref, To: to.String(), DryRun: dryRun})
			return movedPosition{Position: res.GetPosition()}, err
		})
	})
}

func newCursorSkip(a *app) *cobra.Command {
	var m cursorMove
	var count int64
	var all bool
	cmd := &cobra.Command{
		Use: "skip NAME --topic TOPIC [--count N]", Short: "Acknowledge a cursor's next records unread", Args: cobra.ExactArgs(1),
		Example: "  oncelog cursor skip billing --topic orders --partition 3",
	}
	m.flags(cmd)
	cmd.Flags().Int64VarP(&count, "count", "n", 1, "skip `N` records in each partition")
	cmd.Flags().BoolVar(&all, "all-partitions", false, "skip in every partition of the topic")
	return a.newCursor(cmd, func(ctx context.Context, cursors oncelogv1connect.CursorServiceClient, args []string) error {
		if count < 0 {
			return usagef("--count cannot be negative; go back with 'oncelog cursor seek'")
		}
		if m.single = !all; all && m.partition != nil {
			return usagef("give --partition or --all-partitions, not both")
		}
		return m.run(ctx, a, args[0], func(ref *oncelogv1.CursorRef, dryRun bool) (movedPosition, error) {
			res, err := cursors.SkipCursor(ctx, &oncelogv1.SkipCursorRequest{Cursor: ref, Count: count, DryRun: dryRun})
			return movedPosition{Position: res.GetPosition(), Skipped: new(res.GetSkipped())}, err
		})
	})
}
