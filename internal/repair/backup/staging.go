package backup

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

const (
	// stagingName is a directory that exists while a backup is being written, and takes its manifest.
	stagingName = "backup.new"
	// stagedSuffix ends the name of a file of that backup. The file waits beside its place, since
	// a crash may tear a rename between two directories.
	stagedSuffix = ".backup-new"
)

// shardDirs are the directories, at the top of a backup, that hold the shards' own.
var shardDirs = []string{"ids", "topics"}

// settle puts a backup that has been committed in place of the earlier one, and removes one that
// has not. It can be interrupted and run again.
func settle(fsys vfs.FS, dir string) error {
	staging := filepath.Join(dir, stagingName)
	if exists, err := vfs.Exists(fsys, staging); !exists {
		return err
	}
	// Whoever committed it may have died before syncing that.
	if err := fsys.SyncDir(staging); err != nil {
		return err
	}
	s := sweeper{fs: fsys, root: dir}
	var err error
	if s.wanted, err = listedIn(fsys, staging); err == nil && s.wanted != nil {
		s.earlier, err = listedIn(fsys, dir)
	}
	for i := 0; err == nil && i < len(shardDirs); i++ {
		err = s.sweep(shardDirs[i])
	}
	if err == nil {
		err = fsys.SyncDir(dir)
	}
	if err == nil && s.wanted != nil {
		var manifest []byte
		if manifest, err = vfs.ReadFile(fsys, filepath.Join(staging, ManifestName)); err == nil {
			err = vfs.WriteFileAtomic(fsys, filepath.Join(dir, ManifestName), manifest)
		}
	}
	if err == nil {
		err = fsys.RemoveAll(staging)
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

// listedIn returns the names of the files that the manifest in dir lists, or nil if there is no manifest.
func listedIn(fsys vfs.FS, dir string) (map[string]bool, error) {
	m, err := readManifest(fsys, dir)
	if errors.Is(err, fault.NotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	names := make(map[string]bool, len(m.Files))
	for _, f := range m.Files {
		names[f.Name] = true
	}
	return names, nil
}

// sweeper gives the wanted files their names, and removes the other staged files and those that
// only the earlier backup lists. It leaves any file that is not a backup's.
type sweeper struct {
	fs              vfs.FS
	root            string
	wanted, earlier map[string]bool
}

// sweep syncs a directory afterwards, or removes it if it is empty.
func (s *sweeper) sweep(dir string) error {
	names, err := s.fs.List(pathOf(s.root, dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = s.sweepOne(path.Join(dir, names[i]))
	}
	if err == nil {
		names, err = s.fs.List(pathOf(s.root, dir))
	}
	if err == nil {
		err = s.fs.SyncDir(pathOf(s.root, dir))
	}
	if err == nil && len(names) == 0 {
		err = s.fs.Remove(pathOf(s.root, dir))
	}
	return err
}

func (s *sweeper) sweepOne(name string) error {
	file := pathOf(s.root, name)
	switch place, staged := strings.CutSuffix(name, stagedSuffix); {
	case staged && s.wanted[place]:
		return s.fs.Rename(file, pathOf(s.root, place))
	case s.wanted[name]:
		return nil
	case staged || s.earlier[name]:
		return s.fs.Remove(file)
	}
	info, err := s.fs.Stat(file)
	if err != nil || !info.IsDir() {
		return err
	}
	return s.sweep(name)
}
