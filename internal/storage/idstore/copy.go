package idstore

import (
	"context"
	"path"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/shard"
)

// CheckPart is a store's part of shard.CopyChecker. It passes over files that are not runs.
func (s *Store) CheckPart(ctx context.Context, dir string, part shard.Part) error {
	if path.Dir(part.Name) != Dir {
		return nil
	}
	_, err := checkRun(s.env.FS, filepath.Join(dir, filepath.FromSlash(part.Name)), func(int64) error { return context.Cause(ctx) })
	return err
}
