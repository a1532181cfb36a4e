package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/base/settings"
)

const mirrorPollEvery = 250 * time.Millisecond

func newMirrorList(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the mirrors, with their lag", Args: cobra.NoArgs}
	return serviceCommand(a, oncelogv1connect.NewMirrorServiceClient, cmd, func(ctx context.Context, service mirrorClient, _ []string) error {
		res, err := service.ListMirrors(ctx, &oncelogv1.ListMirrorsRequest{})
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) { printMirrors(t, res.Mirrors) })
	})
}

func printMirrors(t *table, mirrors []*oncelogv1.Mirror) {
	t.row("MIRROR", "STATE", "LAG", "TIME LEFT", "COPIED", "SOURCE")
	for _, m := range mirrors {
		t.row(m.Name, m.State, mirrorLag(m.State, m.Progress), timeLeft(m.State, m.Progress), bytesCopied(m.State, m.Progress), strings.Join(m.Brokers, ","))
	}
}

func newMirrorStatus(a *app) *cobra.Command {
	var wait, partitions bool
	cmd := mirrorCommand(a, "status NAME", "Show each topic's lag, the time left, and what is not copied", func(ctx context.Context, service mirrorClient, name string) error {
		m, err := a.describeMirror(ctx, service, name)
		if err == nil && wait {
			m, err = a.awaitMirror(ctx, service, m)
		}
		if err != nil {
			return err
		}
		if err := a.print(m, func(t *table) { printMirror(t, m, partitions) }); err != nil || !wait {
			return err
		}
		if stuck(m) {
			return fmt.Errorf("mirror %s will not catch up by itself: its state is %s", name, m.State)
		}
		for _, t := range m.Topics {
			if t.State == "conflict" {
				return fmt.Errorf("the source's topic %s is not copied: %s", t.Name, t.Cause)
			}
		}
		return nil
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "first wait until all that the source has now is copied; exit 1 if it cannot be")
	cmd.Flags().BoolVar(&partitions, "partitions", false, "show each partition")
	return cmd
}

func (a *app) describeMirror(ctx context.Context, service mirrorClient, name string) (*oncelogv1.Mirror, error) {
	res, err := apiclient.Call(ctx, a.connection.conn, service.DescribeMirror, &oncelogv1.DescribeMirrorRequest{Name: name})
	return res.GetMirror(), err
}

func stuck(m *oncelogv1.Mirror) bool {
	return m.State == "paused" || m.State == "stopped" || m.State == "deleted"
}

// awaitMirror polls until each partition has reached the end that the source next tells of. A source that
// is being written to may never leave all of them without lag at one moment.
func (a *app) awaitMirror(ctx context.Context, service mirrorClient, m *oncelogv1.Mirror) (_ *oncelogv1.Mirror, err error) {
	type place struct {
		topic     string
		partition int32
	}
	firstContact, goals := map[place]*timestamppb.Timestamp{}, map[place]int64{}
	reached := func(at place, p *oncelogv1.MirroredPartition) bool {
		if first, seen := firstContact[at]; !seen {
			firstContact[at] = p.Contact
		} else if _, set := goals[at]; !set && p.SourceEnd >= 0 && p.Contact != nil && !proto.Equal(first, p.Contact) {
			goals[at] = p.SourceEnd
		}
		goal, set := goals[at]
		return set && p.Next >= goal
	}
	bar := a.progress(m.Name, -1)
	defer func() { _ = bar.Finish() }()
	for failing := false; ; {
		done := m.Cause == "" && (len(m.Topics) > 0 || m.State != "copying")
		cause, hiddenLag := m.Cause, m.Progress.GetLag() // of the topics that the user may not describe
		for _, t := range m.Topics {
			if hiddenLag -= t.Progress.GetLag(); t.State == "retrying" {
				cause = cmp.Or(cause, t.Name+": "+t.Cause)
			}
			done = done && (len(t.Partitions) > 0 || t.State != "retrying")
			for _, p := range t.Partitions {
				done = reached(place{t.Name, p.Partition}, p) && done
			}
		}
		if done && hiddenLag == 0 || stuck(m) || m.State == "promoted" {
			return m, nil
		}
		if cause != "" && !failing {
			_ = bar.Clear()
			a.notef("still waiting, while the mirror retries: %s", printable(cause))
		}
		failing = cause != ""
		bar.Describe(progressText(m))
		_ = bar.Set64(m.Progress.GetBytes())
		if err := retry.Sleep(ctx, mirrorPollEvery); err != nil {
			return nil, err
		}
		if m, err = a.describeMirror(ctx, service, m.Name); err != nil {
			return nil, err
		}
	}
}

// showMirrorProgress shows a mirror's lag on a terminal until stop is called.
func (a *app) showMirrorProgress(ctx context.Context, service mirrorClient, name string) (stop func()) {
	if !isTerminal(a.stderr) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var poller sync.WaitGroup
	poller.Go(func() {
		bar := a.progress(name, -1)
		defer func() { _ = bar.Finish() }()
		for retry.Sleep(ctx, mirrorPollEvery) == nil {
			if m, err := a.describeMirror(ctx, service, name); err == nil {
				bar.Describe(progressText(m))
				_ = bar.Set64(m.Progress.GetBytes())
			}
		}
	})
	return func() {
		cancel()
		poller.Wait()
	}
}

func progressText(m *oncelogv1.Mirror) string {
	text := m.State + ", lag " + mirrorLag(m.State, m.Progress)
	if left := timeLeft(m.State, m.Progress); left != "-" {
		text += ", time left " + left
	}
	return printable(text)
}

// mirrorLag shows 0 only where the source has said so.
func mirrorLag(state string, p *oncelogv1.MirrorProgress) string {
	switch {
	case state == "promoted":
		return "-"
	case p.GetLag() == 0 && state != "caught_up":
		return "unknown"
	}
	return strconv.FormatInt(p.GetLag(), 10)
}

func bytesCopied(state string, p *oncelogv1.MirrorProgress) string {
	if state == "promoted" { // The count ends with the promotion.
		return "-"
	}
	return settings.FormatSize(p.GetBytes())
}

func timeLeft(state string, p *oncelogv1.MirrorProgress) string {
	switch {
	case p.GetLag() == 0 || state == "paused" || state == "deleted":
		return "-"
	case p.TimeLeft == nil:
		return "unknown"
	}
	return p.TimeLeft.AsDuration().String()
}

func age(at *timestamppb.Timestamp) string {
	return max(time.Since(at.AsTime()), 0).Round(time.Second).String()
}

func printMirror(t *table, m *oncelogv1.Mirror, partitions bool) {
	t.row("Mirror", m.Name)
	t.row("State", strings.TrimSuffix(m.State+": "+m.Cause, ": "))
	if len(m.Brokers) > 0 {
		t.row("Source", fmt.Sprintf("%s (cluster %s)", strings.Join(m.Brokers, ","), m.SourceClusterId))
	}
	if m.Contact != nil {
		t.row("Last answer", age(m.Contact)+" ago")
	}
	if m.Pattern != "" {
		t.row("Topics", m.Pattern)
	}
	if len(m.Settings) > 0 {
		t.row("Settings", formatSettings(m.Settings))
	}
	if m.ThrottleBytes > 0 {
		t.row("Throttle", settings.FormatSize(m.ThrottleBytes)+"/s on each node")
	}
	if m.State != "promoted" {
		t.row("Copied", fmt.Sprintf("%s, at %s/s", settings.FormatSize(m.Progress.GetBytes()), settings.FormatSize(m.Progress.GetBytesPerSecond())))
	}
	t.row("Lag", mirrorLag(m.State, m.Progress))
	if at := m.Progress.GetCaughtUp(); at != nil {
		t.row("Behind", age(at))
	}
	t.row("Time left", timeLeft(m.State, m.Progress))
	t.row()
	t.row("TOPIC", "STATE", "LAG", "TIME LEFT", "COPIED")
	var causes []string
	for _, topic := range m.Topics {
		t.row(topic.Name, topic.State, mirrorLag(topic.State, topic.Progress), timeLeft(topic.State, topic.Progress), bytesCopied(topic.State, topic.Progress))
		if topic.Cause != "" && topic.Cause != m.Cause {
			causes = append(causes, topic.Name+": "+topic.Cause)
		}
	}
	if partitions {
		printMirroredPartitions(t, m.Topics)
	}
	if len(causes) > 0 {
		t.row()
		printList(t, "Problems", causes, "")
	}
	printNotCopied(t, m.NotCopied)
}

func printMirroredPartitions(t *table, topics []*oncelogv1.MirroredTopic) {
	t.row()
	t.row("TOPIC", "PARTITION", "NEXT", "SOURCE END")
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if p.SourceEnd < 0 {
				t.row(topic.Name, p.Partition, p.Next, "?")
			} else {
				t.row(topic.Name, p.Partition, p.Next, p.SourceEnd)
			}
		}
	}
}

func printNotCopied(t *table, all []*oncelogv1.NotCopied) {
	if len(all) > 0 {
		t.row()
		t.row("NOT COPIED", "NAME", "WHY")
	}
	for _, n := range all {
		t.row(n.Kind, n.Name, n.Reason)
	}
}
