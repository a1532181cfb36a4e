package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
)

func newStatus(a *app) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show disk by topic, lag, queues, mirrors, refused appends, what blocks cleaning, the oldest transaction, and replicas",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			service, err := stub(a, oncelogv1connect.NewStatusServiceClient)
			if err != nil {
				return err
			}
			res, err := service.GetStatus(cmd.Context(), &oncelogv1.GetStatusRequest{})
			if err != nil {
				return err
			}
			if err = a.print(res, func(t *table) { printStatus(t, res) }); err == nil && check && len(res.Problems) > 0 {
				return errSilent
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit 1 if there is a problem")
	return a.clientCommand(cmd)
}

func printStatus(t *table, s *oncelogv1.GetStatusResponse) {
	t.row(fmt.Sprintf("Node %d of cluster %s", s.Node, s.ClusterId))
	t.row("Disk: " + formatDisk(s.Disk))
	t.row()
	t.row("NODE", "STATE", "REPLICAS", "LEADS")
	for _, n := range s.Nodes {
		t.row(n.Id, map[bool]string{true: "up", false: "down"}[n.Alive], n.Replicas, n.Leaders)
	}
	t.row()
	t.row("TOPIC", "PARTITIONS", "IN SYNC", "OFFSETS", "DISK", "IDS", "ID DISK", "WITHOUT ID")
	for _, topic := range s.Topics {
		if topic.Unavailable > 0 {
			t.row(topic.Name, topic.Partitions, topic.Partitions-topic.UnderReplicated, "?", "?", "?", "?", "?")
			continue
		}
		t.row(topic.Name, topic.Partitions, topic.Partitions-topic.UnderReplicated, topic.Offsets,
			settings.FormatSize(topic.Bytes), topic.Ids, settings.FormatSize(topic.IdBytes), topic.RecordsWithoutId)
	}
	if len(s.Lags) > 0 {
		t.row()
		t.row("CURSOR", "TOPIC", "LAG")
		for _, lag := range s.Lags {
			t.row(lag.Cursor, lag.Topic, lag.Records)
		}
	}
	if len(s.Queues) > 0 {
		t.row()
		t.row("QUEUE", "TOPIC", "WAITING", "IN FLIGHT", "RETRYING", "DEAD", "OLDEST")
		for _, q := range s.Queues {
			if c := q.Counts; q.Unavailable == 0 {
				t.row(q.Queue, q.Topic, c.GetWaiting(), c.GetInFlight(), c.GetRetrying(), c.GetDead(), settings.Millis(c.GetOldestMs()).Round(time.Second))
			} else {
				t.row(q.Queue, q.Topic, "?", "?", "?", "?", "?")
			}
		}
	}
	if len(s.Mirrors) > 0 {
		t.row()
		printMirrors(t, s.Mirrors)
	}
	if len(s.Refusals) > 0 {
		t.row()
		t.row("REFUSED BY TOPIC", "CAUSE", "APPENDS", "LATEST")
		for _, r := range s.Refusals {
			t.row(r.Topic, r.Cause, r.Count, fmt.Sprintf("%s ago: %s", time.Since(r.Last.AsTime()).Round(time.Second), r.Message))
		}
	}
	var transactions []string
	if oldest := s.OldestTransaction; oldest != nil {
		age := time.Since(oldest.Began.AsTime()).Round(time.Second)
		transactions = []string{fmt.Sprintf("%d; the oldest is %q, begun %s ago", s.OpenTransactions, oldest.Id, age)}
	}
	nothing := "none"
	if len(s.Problems) > 0 {
		nothing = "none found" // What did not answer may have some.
	}
	t.row()
	printList(t, "Open transactions", transactions, nothing)
	printList(t, "Blocking cleaning", s.Blockers, nothing)
	printList(t, "Problems", s.Problems, nothing)
}

func formatDisk(d *oncelogv1.DiskSummary) string {
	text := settings.FormatSize(d.GetFreeBytes()) + " free of " + settings.FormatSize(d.GetTotalBytes())
	if d.GetLimitBytes() > 0 {
		text += "; " + settings.FormatSize(d.UsedBytes) + " used of the limit of " + settings.FormatSize(d.LimitBytes)
	}
	return text
}

func printList(t *table, title string, items []string, nothing string) {
	if len(items) == 0 {
		t.row(title, nothing)
	}
	for _, item := range items {
		t.row(title, item)
		title = ""
	}
}
