package main

import (
	"context"
	"fmt"
	"maps"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/settings"
)

func (a *app) previewMirror(ctx context.Context, service mirrorClient, spec *oncelogv1.MirrorSpec) error {
	plan, err := service.PreviewMirror(ctx, &oncelogv1.PreviewMirrorRequest{Spec: spec})
	if err != nil {
		return err
	}
	if err := a.print(plan, func(t *table) { printPlan(t, plan) }); err != nil {
		return err
	}
	for _, warning := range plan.Warnings {
		a.notef("warning: %s", warning)
	}
	a.notef("dry run: would copy %s (%s), %s, %s and %s; nothing was changed", plural(len(plan.Topics), "topic"), sizeIfKnown(plan.Bytes),
		plural(len(plan.Groups), "group"), plural(len(plan.Acls), "ACL"), plural(len(plan.Quotas), "quota"))
	return nil
}

func sizeIfKnown(bytes int64) string {
	if bytes < 0 {
		return "unknown size"
	}
	return settings.FormatSize(bytes)
}

func printPlan(t *table, plan *oncelogv1.PreviewMirrorResponse) {
	t.row("TOPIC", "PARTITIONS", "OFFSETS", "SIZE", "SETTINGS THAT DIFFER FROM THE DEFAULTS")
	for _, topic := range plan.Topics {
		name, unusual := topic.Name, maps.Clone(topic.Settings)
		if topic.Continued {
			name += " (partly copied)"
		}
		maps.DeleteFunc(unusual, func(name, value string) bool {
			info, _ := settings.TopicInfo(name)
			return value == info.Default
		})
		t.row(name, topic.Partitions, topic.Offsets, sizeIfKnown(topic.Bytes), formatSettings(unusual))
	}
	if len(plan.Groups) > 0 {
		t.row()
		t.row("GROUP", "KIND", "STATE", "POSITIONS", "LAG")
	}
	for _, g := range plan.Groups {
		t.row(g.Name, map[bool]string{true: "share", false: "consumer"}[g.Share], map[bool]string{true: "active", false: "idle"}[g.Active], g.Positions, g.Lag)
	}
	if len(plan.Acls) > 0 {
		t.row()
		aclTable(plan.Acls)(t)
	}
	if len(plan.Quotas) > 0 {
		t.row()
		quotaTable(plan.Quotas)(t)
	}
	printNotCopied(t, plan.NotCopied)
}

func newMirrorVerify(a *app) *cobra.Command {
	var topics string
	cmd := mirrorCommand(a, "verify NAME", "Compare the copy with its source record by record; exit 1 if they differ", func(ctx context.Context, service mirrorClient, name string) error {
		bar := a.progress("comparing", -1)
		res, err := apiclient.VerifyMirror(ctx, service, name, topics, func(sofar *oncelogv1.VerifyMirrorResponse) {
			bar.Describe(fmt.Sprintf("comparing, %.0f%%, %s", 100*float64(sofar.OffsetsPassed)/float64(max(sofar.Offsets, 1)), plural(sofar.DifferenceCount, "difference")))
			_ = bar.Set64(sofar.Bytes)
		})
		if _ = bar.Finish(); err != nil {
			return err
		}
		if err := a.print(res, func(t *table) { printVerified(t, res) }); err != nil || res.DifferenceCount == 0 {
			return err
		}
		return errSilent
	})
	patternFlag(cmd, &topics, "compare only the topics whose whole name matches")
	return cmd
}

func printVerified(t *table, res *oncelogv1.VerifyMirrorResponse) {
	t.row(fmt.Sprintf("Compared %s of %s, and found %s.", plural(res.Records, "record"), plural(res.Topics, "topic"), plural(res.DifferenceCount, "difference")))
	if res.NotYetCopied > 0 {
		t.row(fmt.Sprintf("Not compared: %s of the source that had yet to be copied.", plural(res.NotYetCopied, "offset")))
	}
	if res.DeletedHere > 0 {
		t.row(fmt.Sprintf("Not compared: %s that the source keeps and this cluster has deleted.", plural(res.DeletedHere, "offset")))
	}
	if len(res.Differences) > 0 {
		t.row()
		t.row("TOPIC", "PARTITION", "OFFSET", "DIFFERENCE")
	}
	for _, d := range res.Differences {
		if d.Partition < 0 {
			t.row(d.Topic, "-", "-", d.Problem)
		} else {
			t.row(d.Topic, d.Partition, d.Offset, d.Problem)
		}
	}
}
