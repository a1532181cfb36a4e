package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type queueService = oncelogv1connect.QueueServiceClient

func newQueue(*app) *cobra.Command {
	return &cobra.Command{Use: "queue", Aliases: []string{"queues"}, Short: "Manage queues and Kafka share groups, and their dead records"}
}

// newQueue gives cmd the flags of a client, and a run function that is passed the server's queues.
func (a *app) newQueue(cmd *cobra.Command, run func(context.Context, queueService, []string) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = cobra.ExactArgs(1)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("topic") && cmd.Flag("topic").Value.String() == "" { // An unset variable would otherwise mean all.
			return usagef("--topic needs a name")
		}
		queues, err := stub(a, oncelogv1connect.NewQueueServiceClient)
		if err != nil {
			return err
		}
		return run(cmd.Context(), queues, args)
	}
	return a.clientCommand(cmd)
}

// scopeFlags defines the flags that choose a part of a queue.
func scopeFlags(cmd *cobra.Command) *oncelogv1.QueueScope {
	in := new(oncelogv1.QueueScope)
	cmd.Flags().StringVar(&in.Topic, "topic", "", "only in this `TOPIC`")
	partitionFlag(cmd.Flags(), &in.Partition, "only in this partition")
	return in
}

var countsHeader = []any{"WAITING", "IN FLIGHT", "RETRYING", "DEAD", "OLDEST"}

func countsCells(c *oncelogv1.QueueCounts) []any {
	oldest := "-"
	if c.GetWaiting()+c.GetInFlight()+c.GetRetrying() > 0 {
		oldest = protoconv.Millis(c.GetOldestMs()).Round(time.Second).String()
	}
	return []any{c.GetWaiting(), c.GetInFlight(), c.GetRetrying(), c.GetDead(), oldest}
}

func countsNotes(c *oncelogv1.QueueCounts) (notes []string) {
	if c.GetPaused() != "" {
		notes = append(notes, "paused: "+c.Paused)
	}
	if c.GetMissed() > 0 {
		notes = append(notes, fmt.Sprintf("missed: up to %d deleted before they were settled", c.Missed))
	}
	if c.GetDeadLettersDue() > 0 {
		notes = append(notes, plural(c.DeadLettersDue, "dead letter")+" to write")
	}
	if c.GetDeadLetterError() != "" {
		notes = append(notes, c.DeadLetterError)
	}
	return notes
}

// unanswered returns the errors of the partitions that a queue's counts lack.
func unanswered(q *oncelogv1.Queue) (err error) {
	for _, t := range q.GetTopics() {
		for _, p := range t.Partitions {
			if p.Error != "" {
				err = errors.Join(err, fmt.Errorf("the counts of queue %q lack %s-%d: %s", q.Name, t.Topic, p.Partition, p.Error))
			}
		}
	}
	return err
}

func newQueueList(a *app) *cobra.Command {
	var req oncelogv1.ListQueuesRequest
	cmd := &cobra.Command{Use: "list", Short: "List queues with their counts", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&req.Topic, "topic", "", "only those on this `TOPIC`")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, _ []string) error {
		res, err := queues.ListQueues(ctx, &req)
		if err != nil {
			return err
		}
		err = a.print(res, func(t *table) {
			t.row(slices.Concat([]any{"NAME"}, countsHeader, []any{"TOPICS", "NOTES"})...)
			for _, q := range res.Queues {
				var topics []string
				for _, topic := range q.Topics {
					topics = append(topics, topic.Topic)
				}
				t.row(slices.Concat([]any{q.Name}, countsCells(q.Counts), []any{strings.Join(topics, ","), strings.Join(countsNotes(q.Counts), ", ")})...)
			}
		})
		for _, q := range res.Queues {
			err = errors.Join(err, unanswered(q))
		}
		return err
	})
}

func newQueueDescribe(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{Use: "describe NAME", Short: "Show a queue's settings, and its counts in each partition"}
	cmd.Flags().BoolVar(&all, "all", false, "also show the settings that have their defaults")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		res, err := queues.DescribeQueue(ctx, &oncelogv1.DescribeQueueRequest{Name: args[0]})
		if err != nil {
			return err
		}
		err = a.print(res, func(t *table) {
			t.row("Queue", res.Queue.GetName())
			if res.Queue.GetMembers() > 0 {
				t.row("Kafka members", res.Queue.Members)
			}
			shown := res.Settings
			if all {
				shown = res.EffectiveSettings
			}
			for _, name := range slices.Sorted(maps.Keys(shown)) {
				t.row(name, shown[name])
			}
			t.row()
			printQueuePartitions(t, res.Queue)
		})
		return errors.Join(err, unanswered(res.Queue))
	})
}

func printQueuePartitions(t *table, q *oncelogv1.Queue) {
	t.row(slices.Concat([]any{"TOPIC", "PARTITION", "START", "END"}, countsHeader, []any{"NOTES"})...)
	for _, topic := range q.GetTopics() {
		for _, p := range topic.Partitions {
			cells := append([]any{p.Start, p.End}, countsCells(p.Counts)...)
			if p.Error != "" {
				cells = slices.Repeat([]any{"?"}, len(cells))
			}
			t.row(slices.Concat([]any{topic.Topic, p.Partition}, cells, []any{strings.Join(countsNotes(p.Counts), ", ")})...)
		}
	}
}

func newQueueAlter(a *app) *cobra.Command {
	var req oncelogv1.AlterQueueRequest
	var set []string
	cmd := &cobra.Command{
		Use: "alter NAME", Short: "Change a queue's settings, also before it exists",
		Example: "  oncelog queue alter mail --set share.delivery.count.limit=20 --set share.ordering=key",
	}
	cmd.Flags().StringArrayVar(&set, "set", nil, "give a setting as `NAME=VALUE`; may be repeated")
	cmd.Flags().StringArrayVar(&req.Unset, "unset", nil, "return the setting with this `NAME` to its default; may be repeated")
	cmd.MarkFlagsOneRequired("set", "unset")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) (err error) {
		req.Name = args[0]
		if req.Set, err = parseSettings(set); err != nil {
			return err
		}
		if _, err := queues.AlterQueue(ctx, &req); err != nil {
			return err
		}
		// A misspelt name would otherwise go unseen.
		if _, err := queues.DescribeQueue(ctx, &oncelogv1.DescribeQueueRequest{Name: req.Name}); errors.Is(err, fault.UnknownQueue) {
			a.notef("queue %s does not exist yet, and will start with these settings", printable(req.Name))
		} else {
			a.notef("altered queue %s", printable(req.Name))
		}
		return a.print(map[string]string{"altered": req.Name}, nil)
	})
}

func newQueueSeek(a *app) *cobra.Command {
	var req oncelogv1.SeekQueueRequest
	var to record.Position
	cmd := &cobra.Command{
		Use: "seek NAME --to POSITION", Short: "Start a queue again from a position, forgetting its attempts and the dead records from there on",
		Example: "  oncelog queue seek mail --topic orders --to -2h",
	}
	req.Queue = scopeFlags(cmd)
	positionFlag(cmd.Flags(), &to, "to", "the first record to give out: earliest, latest, an offset, a time or an age")
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "say where the queue would go, and move nothing")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		if to.Kind == record.PositionUnset {
			return usagef("--to is needed")
		}
		req.Queue.Name, req.To = args[0], to.String()
		res, err := queues.SeekQueue(ctx, &req)
		if err != nil {
			return err
		}
		if req.DryRun {
			a.notef("dry run: the queue has not moved")
		}
		return a.print(res, func(t *table) {
			t.row("TOPIC", "PARTITION", "FROM", "TO")
			for _, m := range res.Moves {
				t.row(m.Topic, m.Partition, m.From, m.To)
			}
		})
	})
}

func newQueueDelete(a *app) *cobra.Command {
	var topic string
	var dryRun bool
	cmd := &cobra.Command{Use: "delete NAME", Short: "Delete a queue with its settings, and free what it holds back"}
	cmd.Flags().StringVar(&topic, "topic", "", "only its state in this `TOPIC`")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would go, and delete nothing")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		what := "queue " + printable(args[0])
		if topic != "" {
			what = "the state of " + what + " in " + printable(topic)
		}
		if !dryRun {
			if _, err := queues.DeleteQueue(ctx, &oncelogv1.DeleteQueueRequest{Name: args[0], Topic: topic}); err != nil {
				return err
			}
			a.notef("deleted %s", what)
			return a.print(map[string]string{"deleted": args[0]}, nil)
		}
		res, err := queues.DescribeQueue(ctx, &oncelogv1.DescribeQueueRequest{Name: args[0]})
		if err != nil {
			return err
		}
		q := res.Queue
		if topic != "" {
			i := slices.IndexFunc(q.Topics, func(t *oncelogv1.QueueTopic) bool { return t.Topic == topic })
			if i < 0 {
				return fmt.Errorf("queue %q is not on topic %q", q.Name, topic)
			}
			q.Counts, q.Topics = q.Topics[i].Counts, q.Topics[i:i+1]
		}
		a.notef("would delete %s", what)
		return a.print(q, func(t *table) { printQueuePartitions(t, q) })
	})
}
