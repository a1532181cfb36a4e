package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
)

func newCursor(*app) *cobra.Command {
	return &cobra.Command{Use: "cursor", Aliases: []string{"cursors", "group"}, Short: "List, move and delete cursors and Kafka consumer groups"}

}

// newCursor gives cmd the flags of a client, and a run function that is passed the server's cursors.
func (a *app) newCursor(cmd *cobra.Command, run func(context.Context, oncelogv1connect.CursorServiceClient, []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cursors, err := stub(a, oncelogv1connect.NewCursorServiceClient)
		if err != nil {
			return err
		}
		return run(cmd.Context(), cursors, args)
	}
	return a.clientCommand(cmd)
}

func newCursorList(a *app) *cobra.Command {
	req := &oncelogv1.ListCursorsRequest{}
	cmd := &cobra.Command{Use: "list", Short: "List cursors and groups with their lag", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&req.Topic, "topic", "", "only those that read this `TOPIC`")
	return a.newCursor(cmd, func(ctx context.Context, cursors oncelogv1connect.CursorServiceClient, _ []string) error {
		res, err := cursors.ListCursors(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) {
			t.row("NAME", "KIND", "MEMBERS", "LAG", "TOPICS")
			for _, c := range res.Cursors {
				var topics []string
				for _, p := range c.Positions {
					topics = append(topics, p.Topic)
				}
				t.row(c.Name, c.Kind, len(c.Members), c.Lag, strings.Join(slices.Compact(topics), ","))
			}
		})
	})
}

func newCursorDescribe(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "describe NAME", Short: "Show a cursor's position and lag in each partition", Args: cobra.ExactArgs(1)}
	return a.newCursor(cmd, func(ctx context.Context, cursors oncelogv1connect.CursorServiceClient, args []string) error {
		res, err := cursors.DescribeCursor(ctx, &oncelogv1.DescribeCursorRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return a.print(res.Cursor, func(t *table) { describeCursor(t, res.Cursor) })
	})
}

func describeCursor(t *table, c *oncelogv1.Cursor) {
	t.row("TOPIC", "PARTITION", "POSITION", "END", "LAG", "BYTES", "NOTES")
	for _, p := range c.Positions {
		t.row(p.Topic, p.Partition, p.Position, p.End, p.Lag, settings.FormatSize(p.LagBytes), positionNotes(p))
	}
	if len(c.Members) > 0 {
		t.row()
		t.row(fmt.Sprintf("MEMBER (%s)", c.State), "HOST", "PARTITIONS")
	}
	for _, m := range c.Members {
		t.row(m.Id, m.Host, strings.Join(m.Partitions, ","))
	}
}

func positionNotes(p *oncelogv1.CursorPosition) string {
	var notes []string
	note := func(when bool, text string) {
		if when {
			notes = append(notes, text)
		}
	}
	note(p.Error != "", p.Error)
	note(p.Missed > 0, "missed "+plural(p.Missed, "deleted record"))
	note(p.HoldsData && p.Lag > 0, "holds data back")
	note(p.Holes > 0, plural(p.Holes, "hole"))
	note(p.Pending, "moving in a transaction")
	return strings.Join(notes, ", ")
}

func newCursorDelete(a *app) *cobra.Command {
	var topic string
	var dryRun bool
	cmd := &cobra.Command{Use: "delete NAME", Short: "Delete a cursor or an empty group, and free what it holds back", Args: cobra.ExactArgs(1)}
	cmd.Flags().StringVar(&topic, "topic", "", "only its positions in this `TOPIC`")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the positions that would go, and delete nothing")
	return a.newCursor(cmd, func(ctx context.Context, cursors oncelogv1connect.CursorServiceClient, args []string) error {
		if dryRun {
			res, err := cursors.DescribeCursor(ctx, &oncelogv1.DescribeCursorRequest{Name: args[0]})
			if err != nil {
				return err
			}
			c := res.Cursor
			c.Positions = slices.DeleteFunc(c.Positions, func(p *oncelogv1.CursorPosition) bool { return topic != "" && p.Topic != topic })
			a.notef("would delete %s of cursor %s", plural(len(c.Positions), "position"), printable(c.Name))
			return a.print(c, func(t *table) { describeCursor(t, c) })
		}
		res, err := cursors.DeleteCursor(ctx, &oncelogv1.DeleteCursorRequest{Name: args[0], Topic: topic})
		if err != nil {
			return err
		}
		if topic == "" {
			a.notef("deleted cursor %s", printable(args[0]))
		} else {
			a.notef("deleted the positions of cursor %s in %s", printable(args[0]), topic)
		}
		return a.print(res, nil)
	})
}
