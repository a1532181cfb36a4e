package oncelog

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

// Backup copies the whole store or cluster, as it is at one moment, to dir on the caller's machine.
// Appends go on during the copy, which is durable on return.
//
// dir must be new or empty, or hold an earlier backup of the same store. That one is replaced, and
// only what is new is copied. A failure or a crash leaves the earlier backup or the new one whole.
func (s *Store) Backup(ctx context.Context, dir string) error {
	_, err := backup.Store(ctx, vfs.OS(), dir, s.backend.Backup)
	return err
}

// Restore makes dataDir, which must be new or empty, a data directory with the records, IDs,
// cursors, transactions, users and settings of the backup in dir. It checks each file's checksum.
func Restore(ctx context.Context, dir, dataDir string) error {
	_, err := backup.Restore(vfs.OS(), dir, dataDir, func(int64) error { return context.Cause(ctx) })
	return err
}
