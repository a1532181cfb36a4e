package main

import (
	"context"
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

func newBackup(a *app) *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "backup DIR",
		Short: "Copy a running node or cluster, as it is at one moment, to a directory on this machine",
		Long: `Copy a running node or cluster, as it is at one moment, to a directory on this machine.
If DIR holds an earlier backup, only what is new is copied, and the new backup then replaces it.`,
		Example: "  oncelog backup /backups/oncelog",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			storage, err := stub(a, oncelogv1connect.NewStorageServiceClient)
			if err != nil {
				return err
			}
			stored, err := backup.Store(cmd.Context(), vfs.OS(), args[0], func(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
				return a.receiveBackup(ctx, storage, base, send)
			})
			if err != nil {
				return err
			}
			return a.printBackup(stored, "backed up", "to", args[0])
		},
	})
}

func (a *app) receiveBackup(ctx context.Context, storage oncelogv1connect.StorageServiceClient, base *backup.Base, send func(backup.Chunk) error) error {
	stream, err := storage.Backup(ctx, protoconv.BackupRequest(base))
	if err != nil {
		return err
	}
	defer stream.Close()
	var bar *progressbar.ProgressBar
	for stream.Receive() {
		chunk := protoconv.BackupChunk(stream.Msg())
		if bar == nil {
			bar = a.progress("backing up", chunk.Total)
			defer bar.Finish() //nolint:errcheck // The bar is only decoration.
		}
		if err := send(chunk); err != nil {
			return err
		}
		_ = bar.Add64(chunk.Kept + int64(len(chunk.Data)))
	}
	return stream.Err()
}

func (a *app) printBackup(m *backup.Stored, did, preposition, dir string) error {
	taken, what, size := m.Taken.Format(time.RFC3339), fmt.Sprint("node ", m.NodeID), settings.FormatSize(m.Bytes())
	if m.Member {
		what = "the cluster"
	}
	if m.Copied < m.Bytes() {
		size += ", of which " + settings.FormatSize(m.Copied) + " new"
	}
	a.notef("%s %s as of %s %s %s: %s, %s, %s", did, what, taken, preposition, dir, plural(len(m.Shards), "shard"), plural(len(m.Files), "file"), size)
	return a.print(map[string]any{
		"dir": dir, "taken": taken, "node": m.NodeID, "cluster_member": m.Member,
		"shards": len(m.Shards), "files": len(m.Files), "bytes": m.Bytes(), "copied_bytes": m.Copied,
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
		Example: "  oncelog restore /backups/oncelog --data /var/lib/oncelog",
		Args:    cobra.ExactArgs(1),
	}
	data := dataFlag(cmd, "the data `DIR` to make, which must be new or empty")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *data == "" {
			return usagef("--data must name the directory to make")
		}
		m, _, err := backup.Open(vfs.OS(), args[0])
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
		return a.printBackup(&backup.Stored{Manifest: m, Copied: m.Bytes()}, "restored", "in", *data)
	}
	return a.jsonCommand(cmd)
}
