package main

import (
	"context"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// storageCommand makes cmd a command that takes a topic's name and may take long.
func (a *app) storageCommand(cmd *cobra.Command, dryRun *bool, work func(context.Context, oncelogv1connect.StorageServiceClient, string) error) *cobra.Command {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "show what there is to do, and change nothing")
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		storage, err := stub(a, oncelogv1connect.NewStorageServiceClient)
		if err != nil {
			return err
		}
		if isTerminal(a.stderr) && !*dryRun {
			a.notef("cleaning %s on every replica; this reads all of it", args[0])
		}
		if err = work(cmd.Context(), storage, args[0]); err == nil && *dryRun {
			a.notef("dry run: nothing was changed")
		}
		return err
	}
	return a.clientCommand(cmd)
}

func newTopicClean(a *app) *cobra.Command {
	var req oncelogv1.CleanTopicRequest
	cmd := &cobra.Command{
		Use:   "clean NAME",
		Short: "Run retention and compaction now, and wait until what they remove is in no file",
	}
	return a.storageCommand(cmd, &req.DryRun, func(ctx context.Context, storage oncelogv1connect.StorageServiceClient, name string) error {
		req.Name = name
		res, err := storage.CleanTopic(ctx, &req)
		if err != nil {
			return err
		}
		var freed int64
		err = a.print(res, func(t *table) {
			t.row("PARTITION", "START", "UNCOMPACTED BEFORE", "RECORDS COMPACTED AWAY", "FREED")
			for _, p := range res.Partitions {
				t.row(p.Partition, p.Start, settings.FormatSize(p.DirtyBytes), p.RecordsRemoved, settings.FormatSize(p.BytesFreed))
			}
		})
		for _, p := range res.Partitions {
			if freed += p.BytesFreed; p.HeldBy != "" {
				a.notef("retention in partition %d is held back by %s", p.Partition, printable(p.HeldBy))
			}
		}
		if !req.DryRun {
			a.notef("freed %s", settings.FormatSize(freed))
		}
		return err
	})
}

func newTopicErase(a *app) *cobra.Command {
	var req oncelogv1.EraseKeyRequest
	var key string
	cmd := &cobra.Command{
		Use:     "erase NAME --key K",
		Short:   "Write a tombstone for a key, and wait until its values are in no file of any replica",
		Example: "  oncelog topic erase customers --key c-4711",
	}
	cmd.Flags().StringVar(&key, "key", "", "erase the values of this `KEY`")
	_ = cmd.MarkFlagRequired("key") // It fails only for a flag that does not exist.
	return a.storageCommand(cmd, &req.DryRun, func(ctx context.Context, storage oncelogv1connect.StorageServiceClient, name string) error {
		req.Name, req.Key = name, append([]byte{}, key...)
		res, err := storage.EraseKey(ctx, &req)
		if err != nil {
			return err
		}
		var values int64
		for _, p := range res.Partitions {
			values += p.Values
		}
		err = a.print(res, func(t *table) {
			t.row("PARTITION", "VALUES", "TOMBSTONE")
			for _, p := range res.Partitions {
				if p.Tombstone != nil {
					t.row(p.Partition, p.Values, *p.Tombstone)
				} else if p.Values > 0 {
					t.row(p.Partition, p.Values, "-")
				}
			}
		})
		if !req.DryRun {
			a.notef("erased %s; the key itself stays in its tombstone for delete.retention.ms, and until another record follows", plural(values, "value"))
		}
		return err
	})
}
