package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
)

func newTopic(*app) *cobra.Command {
	return &cobra.Command{Use: "topic", Aliases: []string{"topics"}, Short: "Create, inspect, change and delete topics"}

}

// newTopic completes a command whose one argument is a topic.
func (a *app) newTopic(cmd *cobra.Command, run func(context.Context, oncelogv1connect.TopicServiceClient, string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), a.completeTopic
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		topics, err := stub(a, oncelogv1connect.NewTopicServiceClient)
		if err != nil {
			return err
		}
		return run(cmd.Context(), topics, args[0])
	}
	return a.clientCommand(cmd)
}

// completeTopic offers the server's topics to the shell, as a command's first argument.
func (a *app) completeTopic(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	var names []string
	if a.applyEnvironment(cmd.Flags()) == nil {
		res, _ := a.listTopics(cmd.Context()) // Without a server there is nothing to offer.
		for _, t := range res.GetTopics() {
			names = append(names, t.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) listTopics(ctx context.Context) (*oncelogv1.ListTopicsResponse, error) {
	topics, err := stub(a, oncelogv1connect.NewTopicServiceClient)
	if err != nil {
		return nil, err
	}
	return topics.ListTopics(ctx, &oncelogv1.ListTopicsRequest{})
}

func newTopicCreate(a *app) *cobra.Command {
	var req oncelogv1.CreateTopicRequest
	var set []string
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Create a topic",
		Example: "  oncelog topic create orders --partitions 6 --set dedup.window.ms=7d",
	}
	cmd.Flags().Int32Var(&req.Partitions, "partitions", 0, "split it into `N` partitions (default: the server's num.partitions)")
	cmd.Flags().Int32Var(&req.Replicas, "replicas", 0, "keep each partition on `N` nodes (default: three, or all where there are fewer)")
	cmd.Flags().StringArrayVar(&set, "set", nil, "give a setting as `NAME=VALUE`; may be repeated")
	return a.newTopic(cmd, func(ctx context.Context, topics oncelogv1connect.TopicServiceClient, name string) (err error) {
		if (cmd.Flags().Changed("partitions") && req.Partitions < 1) || (cmd.Flags().Changed("replicas") && req.Replicas < 1) {
			return usagef("--partitions and --replicas must be at least 1")
		}
		req.Name = name
		if req.Settings, err = parseSettings(set); err != nil {
			return err
		}
		res, err := topics.CreateTopic(ctx, &req)
		if err != nil {
			return err
		}
		a.notef("created topic %s with %s", name, plural(res.Topic.GetPartitions(), "partition"))
		return a.print(res.Topic, nil)
	})
}

func newTopicList(a *app) *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "list",
		Short: "List the topics",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.listTopics(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(res, func(t *table) {
				t.row("NAME", "PARTITIONS", "REPLICAS", "SETTINGS")
				for _, topic := range res.Topics {
					t.row(topic.Name, topic.Partitions, topic.Replicas, formatSettings(topic.Settings))
				}
			})
		},
	})
}

func formatSettings(values map[string]string) string {
	if len(values) == 0 {
		return "-"
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+"="+values[name])
	}
	return strings.Join(pairs, " ")
}

func newTopicDescribe(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{Use: "describe NAME", Short: "Show a topic's settings and partitions"}
	cmd.Flags().BoolVar(&all, "all", false, "also show the settings that have their defaults")
	return a.newTopic(cmd, func(ctx context.Context, topics oncelogv1connect.TopicServiceClient, name string) error {
		res, err := topics.DescribeTopic(ctx, &oncelogv1.DescribeTopicRequest{Name: name, WithPartitions: true, WithSettings: all || a.json})
		if err != nil {
			return err
		}
		err = a.print(res, func(t *table) {
			t.row("Topic", res.Topic.GetName())
			t.row("ID", res.Topic.GetId())
			shown := res.Topic.GetSettings()
			if all {
				shown = res.EffectiveSettings
			}
			for _, name := range slices.Sorted(maps.Keys(shown)) {
				t.row(name, shown[name])
			}
			var withoutID int64
			for _, p := range res.Partitions {
				withoutID += p.RecordsWithoutId
			}
			if withoutID > 0 {
				t.row("Records without ID", withoutID)
			}
			t.row()
			printPartitions(t, res.Partitions)
		})
		for _, p := range res.Partitions {
			if p.Error != "" {
				err = errors.Join(err, fmt.Errorf("partition %d: %s", p.Partition, p.Error))
			}
		}
		return err
	})
}

func printPartitions(t *table, partitions []*oncelogv1.Partition) {
	header := []any{"PARTITION", "START", "END", "SIZE", "LEADER", "REPLICAS", "IN SYNC"}
	if slices.ContainsFunc(partitions, func(p *oncelogv1.Partition) bool { return p.HeldBy != "" }) {
		header = append(header, "HELD BACK BY")
	}
	t.row(header...)
	for _, p := range partitions {
		cells := []any{p.Partition, p.Start, p.End, settings.FormatSize(p.Bytes), p.Leader, formatNodes(p.Replicas), formatNodes(p.InSync)}
		if p.Error != "" {
			cells[1], cells[2], cells[3] = "?", "?", "?"
		}
		if p.HeldBy != "" {
			cells = append(cells, fmt.Sprintf("%s at %d (%s)", p.HeldBy, p.HeldFrom, settings.FormatSize(p.HeldBytes)))
		}
		t.row(cells...)
	}
}

func newTopicAlter(a *app) *cobra.Command {
	var req oncelogv1.AlterTopicRequest
	var set []string
	var confirm confirmation
	cmd := &cobra.Command{
		Use:     "alter NAME",
		Short:   "Change a topic's settings, or add partitions",
		Example: "  oncelog topic alter orders --set retention.ms=30d",
	}
	cmd.Flags().StringArrayVar(&set, "set", nil, "give a setting as `NAME=VALUE`; may be repeated")
	cmd.Flags().StringArrayVar(&req.Unset, "unset", nil, "return the setting with this `NAME` to its default; may be repeated")
	cmd.Flags().Int32Var(&req.Partitions, "partitions", 0, "raise the number of partitions to `N`, which moves keys")
	cmd.MarkFlagsOneRequired("set", "unset", "partitions")
	return a.newTopic(confirm.define(cmd), func(ctx context.Context, topics oncelogv1connect.TopicServiceClient, name string) (err error) {
		req.Name = name
		if req.Set, err = parseSettings(set); err != nil {
			return err
		}
		if len(req.Set)+len(req.Unset) > 0 || confirm.dryRun {
			if ok, err := confirm.proceed(ctx, a, &oncelogv1.PreviewChangeRequest{Change: &oncelogv1.PreviewChangeRequest_Topic{Topic: &req}}); !ok {
				return err
			}
		}
		res, err := topics.AlterTopic(ctx, &req)
		if err != nil {
			return err
		}
		a.notef("altered topic %s", name)
		return a.print(res.Topic, nil)
	})
}

func newTopicDelete(a *app) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{Use: "delete NAME", Short: "Delete a topic with its records, remembered IDs and cursors"}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would go, and delete nothing")
	return a.newTopic(cmd, func(ctx context.Context, topics oncelogv1connect.TopicServiceClient, name string) error {
		if !dryRun {
			if _, err := topics.DeleteTopic(ctx, &oncelogv1.DeleteTopicRequest{Name: name}); err != nil {
				return err
			}
			a.notef("deleted topic %s", name)
			return a.print(map[string]string{"deleted": name}, nil)
		}
		res, err := topics.DescribeTopic(ctx, &oncelogv1.DescribeTopicRequest{Name: name, WithPartitions: true})
		if err != nil {
			return err
		}
		a.notef("dry run: would delete topic %s with %s", name, plural(len(res.Partitions), "partition"))
		return a.print(res, func(t *table) { printPartitions(t, res.Partitions) })
	})
}

func newTopicTruncate(a *app) *cobra.Command {
	var req oncelogv1.TruncateTopicRequest
	var before record.Position
	cmd := &cobra.Command{
		Use:     "truncate NAME --before POSITION",
		Short:   "Delete a topic's records before a position, whatever cursors have read",
		Example: "  oncelog topic truncate orders --before -30d --dry-run",
	}
	positionFlag(cmd.Flags(), &before, "before", "keep the records from here on: latest, an offset, an RFC 3339 time, or an age such as -5d")
	partitionFlag(cmd.Flags(), &req.Partition, "only this partition")
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "show what would go, and delete nothing")
	_ = cmd.MarkFlagRequired("before") // It fails only for a flag that does not exist.
	return a.newTopic(cmd, func(ctx context.Context, topics oncelogv1connect.TopicServiceClient, name string) error {
		req.Name, req.Before = name, before.String()
		res, err := topics.TruncateTopic(ctx, &req)
		if err != nil {
			return err
		}
		if req.DryRun {
			a.notef("dry run: nothing was deleted")
		}
		return a.print(res, func(t *table) {
			t.row("PARTITION", "OLD START", "NEW START", "FREED")
			for _, p := range res.Partitions {
				t.row(p.Partition, p.OldStart, p.NewStart, settings.FormatSize(p.Bytes))
			}
		})
	})
}
