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
	Cause     string          `json:"cause"`
	Reason    string          `json:"reason"`
	Died      time.Time       `json:"died,omitzero"`
	Copied    bool            `json:"copied"`
	Record    json.RawMessage `json:"record"`
}

func (a *app) printDead(jobs []broker.DeadJob, first bool) error {
	if a.json {
		for _, d := range jobs {
			line := deadJob{d.Topic, d.Record.Partition, d.Record.Offset, d.Attempts, d.Cause, d.Reason, d.Died, d.Copied, recordjson.Append(nil, &d.Record)}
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
			reason := strings.TrimSuffix(d.Cause+": "+d.Reason, ": ")
			t.row(d.Topic, d.Record.Partition, d.Record.Offset, d.Attempts, d.Died.Format(time.RFC3339), reason, preview(d.Record.Key), preview(d.Record.Value))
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
	offsetsFlag(cmd, &req.Offsets)
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		req.Queue.Name = args[0]
		res, err := queues.RetryDeadJobs(ctx, &req)
		if err != nil {
			return err
		}
		a.notef("%s will be given out again", plural(res.Retried, "dead record"))
		return cmp.Or(a.print(res, nil), checkAllFound(req.Offsets, res.Retried))
	})
}

func newQueueDiscard(a *app) *cobra.Command {
	var req oncelogv1.DiscardDeadJobsRequest
	var all bool
	cmd := &cobra.Command{
		Use: "discard NAME", Short: "Forget dead records, as if they had been accepted",
		Example: "  oncelog queue discard mail --all\n  oncelog queue discard mail --topic orders --partition 0 --offset 41",
	}
	req.Queue = scopeFlags(cmd)
	offsetsFlag(cmd, &req.Offsets)
	cmd.Flags().BoolVar(&all, "all", false, "every dead record, or every one of --topic and --partition")
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "count them, and forget none")
	return a.newQueue(cmd, func(ctx context.Context, queues queueService, args []string) error {
		if all == (len(req.Offsets) > 0) {
			return usagef("give either --offset or --all")
		}
		req.Queue.Name = args[0]
		res, err := queues.DiscardDeadJobs(ctx, &req)
		if err != nil {
			return err
		}
		if req.DryRun {
			a.notef("would discard %s", plural(res.Discarded, "dead record"))
		} else {
			a.notef("discarded %s", plural(res.Discarded, "dead record"))
		}
		return cmp.Or(a.print(res, nil), checkAllFound(req.Offsets, res.Discarded))
	})
}

func offsetsFlag(cmd *cobra.Command, offsets *[]int64) {
	cmd.Flags().Int64SliceVar(offsets, "offset", nil, "only the record at offset `O` of one partition; may be repeated")
}

func checkAllFound(offsets []int64, found int64) error {
	if named := int64(len(slices.Compact(slices.Sorted(slices.Values(offsets))))); found < named {
		return fmt.Errorf("%d of the offsets had no dead record: 'oncelog queue dead' lists those that do", named-found)
	}
	return nil
}
