package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// topicIDBytesMax is the longest ID of a topic that is read from standard input.
const topicIDBytesMax = 60 << 10

// topicIDFlags turn check and forget from a set to a topic.
type topicIDFlags struct {
	cmd   *cobra.Command
	topic string
	parts []string
}

func (f *topicIDFlags) define(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().StringVar(&f.topic, "topic", "", "work on the IDs that `TOPIC` remembers, and take no SET")
	cmd.Flags().StringArrayVar(&f.parts, "part", nil, "with --topic, the next `PART` of one ID that has several")
	cmd.MarkFlagsMutuallyExclusive("topic", "owner")
	cmd.Long += "\n\nWith --topic it takes no SET, and prints when the topic first stored each ID. Give an ID of several\n" +
		`parts with a --part for each, or as ["a","b"].`
	needsSet := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case f.given():
			return nil
		case len(f.parts) > 0:
			return usagef("--part needs --topic")
		}
		return needsSet(cmd, args)
	}
}

func (f *topicIDFlags) given() bool { return f.cmd != nil && f.cmd.Flags().Changed("topic") }

func (f *topicIDFlags) run(ctx context.Context, a *app, service idClient, ids []string, forget, dryRun bool) (err error) {
	switch {
	case len(f.parts) > 0 && len(ids) > 0:
		return usagef("give either --part or IDs")
	case len(f.parts) > 0:
		ids = []string{oncelog.JoinID(f.parts...)}
	case len(ids) == 0:
		if ids, err = readIDs(a, topicIDBytesMax); err != nil {
			return err
		}
	}
	if len(ids) > idset.IDsMax {
		return idset.TooManyIDs()
	}
	forget = forget && !dryRun
	memories, err := protoconv.RecallIDs(ctx, service, f.topic, "", ids, forget)
	if err != nil {
		return err
	}
	if dryRun {
		a.notef("nothing was forgotten; this is what the topic remembers")
	}
	err = a.print(map[string][]record.IDMemory{"ids": memories}, func(t *table) {
		for i, m := range memories {
			t.row(ids[i], describeMemory(m, forget))
		}
	})
	if err == nil && forget && slices.ContainsFunc(memories, func(m record.IDMemory) bool { return m.InTransaction }) {
		return errors.New("an ID that is in an open transaction cannot be forgotten; try again once that has ended")
	}
	return err
}

func describeMemory(m record.IDMemory, forgotten bool) string {
	var facts []string
	if forgotten && m.Remembered() {
		facts = append(facts, "forgotten")
	}
	if !m.Stored.IsZero() {
		facts = append(facts, "stored "+m.Stored.Format(time.RFC3339))
	}
	if !m.TombstoneStored.IsZero() {
		facts = append(facts, "tombstone stored "+m.TombstoneStored.Format(time.RFC3339))
	}
	if m.InTransaction {
		facts = append(facts, "in an open transaction")
	}
	if len(facts) == 0 {
		return "not remembered"
	}
	return strings.Join(facts, ", ")
}
