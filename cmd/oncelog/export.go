package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/files/slait"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func newExport(*app) *cobra.Command {
	return &cobra.Command{Use: "export", Short: "Write topics in another system's format"}

}

// exported is the outcome for one topic.
type exported struct {
	Topic      string `json:"topic"`
	Records    int64  `json:"records"`
	Tombstones int64  `json:"tombstones"`
}

func newExportSlait(a *app) *cobra.Command {
	var names []string
	cmd := &cobra.Command{
		Use:   "slait DIR",
		Short: "Write topics as a Slait data directory",
		Long: `Write each topic as DIR/TOPIC/KEY/*.log, exact to the nanosecond and the byte.

Records without a key go under their partition's number. Slait has no headers, IDs or
tombstones, so those are left out. A topic's directory must not exist yet.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(names) == 0 {
				res, err := a.listTopics(cmd.Context())
				if err != nil {
					return err
				}
				for _, topic := range res.Topics {
					names = append(names, topic.Name)
				}
			}
			results := []exported{}
			for _, name := range names {
				result, err := a.exportTopic(cmd.Context(), args[0], name)
				if err != nil {
					return fmt.Errorf("topic %s was not exported: %w", name, err)
				}
				a.notef("%s: wrote %s", name, plural(result.Records, "record"))
				if result.Tombstones > 0 {
					a.notef("warning: %s: left out %s, which Slait cannot hold", name, plural(result.Tombstones, "tombstone"))
				}
				results = append(results, result)
			}
			return a.print(map[string]any{"topics": results}, nil)
		},
	}
	cmd.Flags().StringSliceVar(&names, "topic", nil, "export only the topic with this `NAME`; may be repeated")
	return a.clientCommand(cmd)
}

// exportTopic writes a whole topic, or leaves nothing of it.
func (a *app) exportTopic(ctx context.Context, dir, name string) (result exported, err error) {
	conn, err := a.connect()
	if err != nil {
		return result, err
	}
	out, err := slait.NewWriter(dir, name)
	if err != nil {
		return result, err
	}
	bar := a.progress(name, -1)
	defer func() {
		_ = bar.Finish()
		if err != nil {
			err = errors.Join(err, out.Discard())
		}
	}()
	result.Topic = name
	for messages, err := range conn.Read(ctx, &oncelogv1.ReadRequest{Topic: name}) {
		if err != nil {
			return result, err
		}
		for _, m := range messages {
			r := protoconv.ToRecord(m)
			if r.Value == nil {
				result.Tombstones++
				continue
			}
			if err := out.Write(&r); err != nil {
				return result, fmt.Errorf("partition %d, offset %d: %w", r.Partition, r.Offset, err)
			}
			result.Records++
			_ = bar.Add(slait.HeaderBytes + len(r.Value))
		}
	}
	return result, out.Close()
}
