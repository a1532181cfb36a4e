package main

import (
	"context"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

func newBackup(a *app) *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:     "backup DIR",
		Short:   "Copy a running node, as it is at one moment, to a new directory on this machine",
		Example: "  oncelog backup /backups/oncelog-monday",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			storage, err := stub(a, oncelogv1connect.NewStorageServiceClient)
			if err != nil {
				return err
			}
			m, err := backup.Store(vfs.OS(), args[0], func(send func(backup.Chunk) error) error {
				return a.receiveBackup(cmd.Context(), storage, send)
			})
			if err != nil {
				return err
			}
			return a.printBackup(m, "backed up", "to", args[0])
		},
	})
}

func (a *app) receiveBackup(ctx context.Context, storage oncelogv1connect.StorageServiceClient, send func(backup.Chunk) error) error {
	stream, err := storage.Backup(ctx, &oncelogv1.BackupRequest{})
	if err != nil {
		return err
	}
	defer stream.Close()
	var bar *progressbar.ProgressBar
	for stream.Receive() {
		chunk := stream.Msg()
		if bar == nil {
			bar = a.progress("backing up", chunk.TotalBytes)
			defer bar.Finish() //nolint:errcheck // The bar is only decoration.
		}
		if err := send(backup.Chunk{Name: chunk.Name, Data: chunk.Data}); err != nil {
			return err
		}
		_ = bar.Add(len(chunk.Data))
	}
	return stream.Err()
}

func (a *app) printBackup(m *backup.Manifest, did, preposition, dir string) error {
	taken := m.Taken.Format(time.RFC3339)
	a.notef("%s node %d as of %s %s %s: %s, %s, %s", did, m.NodeID, taken, preposition, dir,
		plural(len(m.Shards), "shard"), plural(len(m.Files), "file"), settings.FormatSize(m.Bytes()))
	return a.print(map[string]any{
		"dir": dir, "taken": taken, "node": m.NodeID, "cluster_member": m.Member, "shards": len(m.Shards), "files": len(m.Files), "bytes": m.Bytes(),
	}, nil)
}

// dataFlag gives cmd the --data flag of a command that works on a stopped node's files.
func dataFlag(cmd *cobra.Command, usage string) *string {
	dir := cmd.Flags().String("data", "", usage)
	fromEnvironment(cmd.Flags(), "data")
	return dir
}

// paceBy moves a bar, and stops the work when ctx ends.
func paceBy(ctx context.Context, bar *progressbar.ProgressBar) func(int64) error {
	return func(bytes int64) error {
		_ = bar.Add64(bytes) // The bar is only decoration.
		return ctx.Err()
	}
}

func newRestore(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "restore DIR --data DIR",
		Short:   "Make a new data directory from a backup",
		Example: "  oncelog restore /backups/oncelog-monday --data /var/lib/oncelog",
		Args:    cobra.ExactArgs(1),
	}
	data := dataFlag(cmd, "the data `DIR` to make, which must be new or empty")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *data == "" {
			return usagef("--data must name the directory to make")
		}
		m, err := backup.ReadManifest(vfs.OS(), args[0])
		if err != nil {
			return err
		}
		bar := a.progress("restoring", m.Bytes())
		m, err = backup.Restore(vfs.OS(), args[0], *data, paceBy(cmd.Context(), bar))
		if _ = bar.Finish(); err != nil {
			return err
		}
		if m.Member {
			defer a.notef("it is now a single node; to have a cluster again, start it with --peer and join empty nodes to it")
		}
		return a.printBackup(m, "restored", "in", *data)
	}
	return a.jsonCommand(cmd)
}
