package oncelog

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

// Backup copies the whole store, as it is at one moment, to dir, which must be new or empty.
// Appends go on meanwhile. The copy is durable on return; after a failure dir is empty again.
// Over the network, dir is on the caller's machine and gets a copy of the node that answers.
func (s *Store) Backup(ctx context.Context, dir string) error {
	_, err := backup.Store(vfs.OS(), dir, func(send func(backup.Chunk) error) error { return s.backend.Backup(ctx, send) })
	return err
}

// Restore makes dataDir, which must be new or empty, a data directory with the records, IDs,
// cursors, transactions, users and settings of the backup in dir. It checks each file's checksum.
func Restore(ctx context.Context, dir, dataDir string) error {
	_, err := backup.Restore(vfs.OS(), dir, dataDir, func(int64) error { return context.Cause(ctx) })
	return err
}
