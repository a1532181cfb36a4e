package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// previewRunes is how much of a key or value a table shows.
const previewRunes = 60

func newQueueDead(a *app) *cobra.Command {
	var limit int64
	cmd := &cobra.Command{
		Use: "dead NAME", Short: "List the records that were rejected, or failed their last attempt",
		Long: "List the records that were rejected, or failed their last attempt. --json prints each whole, one a line.",
	}
	in := scopeFlags(cmd)
	cmd.Flags().Int64Var(&limit, "limit", 0, "list at most `N` (default all)")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		if limit < 0 || limit == 0 && cmd.Flags().Changed("limit") {
			return usagef("--limit must be at least 1")
		}
		in.Name = args[0]
		req := &oncelogv1.ListDeadJobsRequest{Queue: in}
		for left := cmp.Or(limit, math.MaxInt64); left > 0; {
			req.Limit = int32(min(left, broker.JobsMax))
			res, err := queues.ListDeadJobs(ctx, req)
			if err != nil {
				return err
			}
			if err := a.printDead(protoconv.ToDeadPage(res).Jobs, req.After == ""); err != nil || res.Next == "" {
				return err
			}
			req.After, left = res.Next, left-int64(len(res.Jobs))
		}
		return nil
	})
}

// deadJob is a line of JSON.
type deadJob struct {
	Topic     string          `json:"topic"`
	Partition int32           `json:"partition"`
	Offset    int64           `json:"offset"`
	Attempts  int             `json:"attempts"`
	Rejected  bool            `json:"rejected"`
	Reason    string          `json:"reason"`
	Died      time.Time       `json:"died,omitzero"`
	Record    json.RawMessage `json:"record"` // null once it has been deleted
}

func (a *app) printDead(jobs []broker.DeadJob, first bool) error {
	if a.json {
		for _, d := range jobs {
			line := deadJob{d.Topic, d.Record.Partition, d.Record.Offset, d.Attempts, d.Rejected, d.Reason, d.Died, recordjson.Append(nil, &d.Record)}
			if err := a.printJSON(line); err != nil {
				return err
			}
		}
		return nil
	}
	return a.print(nil, func(t *table) {
		if first {
			t.row("TOPIC", "PARTITION", "OFFSET", "ATTEMPTS", "DIED", "REASON", "KEY", "VALUE")
		}
		for _, d := range jobs {
			reason, value := cmp.Or(d.Reason, "-"), preview(d.Record.Value)
			if d.Rejected {
				reason = strings.TrimSuffix("rejected: "+d.Reason, ": ")
			}
			t.row(d.Topic, d.Record.Partition, d.Record.Offset, d.Attempts, d.Died.Format(time.RFC3339), reason, preview(d.Record.Key), value)
		}
	})
}

func preview(data []byte) string {
	if data == nil {
		return "-"
	}
	text := fmt.Sprintf("%.*s", previewRunes, data)
	if len(text) < len(data) {
		text += "..."
	}
	return text
}

func newQueueRetry(a *app) *cobra.Command {
	var req oncelogv1.RetryDeadJobsRequest
	cmd := &cobra.Command{
		Use: "retry NAME", Short: "Give dead records out again, each with all its attempts",
		Example: "  oncelog queue retry mail\n  oncelog queue retry mail --topic orders --partition 0 --offset 41",
	}
	req.Queue = scopeFlags(cmd)
	cmd.Flags().Int64SliceVar(&req.Offsets, "offset", nil, "only the record at offset `O` of one partition; may be repeated")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		req.Queue.Name = args[0]
		res, err := queues.RetryDeadJobs(ctx, &req)
		if err != nil {
			return err
		}
		a.notef("%s will be given out again", plural(res.Retried, "dead record"))
		if err := a.print(res, nil); err != nil {
			return err
		}
		if named := len(slices.Compact(slices.Sorted(slices.Values(req.Offsets)))); res.Retried < int64(named) {
			return fmt.Errorf("%d of the offsets had no dead record: 'oncelog queue dead' lists those that do", int64(named)-res.Retried)
		}
		return nil
	})
}
