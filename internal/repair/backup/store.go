package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// manifestBytesMax bounds what Store holds in memory for a server.
const manifestBytesMax = 2<<30 - 1

var errGarbled = fault.New(fault.Damaged, "the backup did not arrive as it was sent; take it again")

// Stored is the outcome of Store.
type Stored struct {
	*Manifest
	// Copied is how many of the files' bytes the directory did not hold yet.
	Copied int64
}

// Store durably writes to dir the backup that source sends. dir must be new or empty, or hold an
// earlier backup of the same store, which it replaces. A failure or a crash leaves one of the two whole.
func Store(ctx context.Context, fsys vfs.FS, dir string, source Source) (*Stored, error) {
	dir = filepath.Clean(dir)
	lock, err := lockTarget(fsys, dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := settle(fsys, dir); err != nil {
		return nil, err
	}
	r := &receiver{tree: tree{fs: fsys, root: dir, suffix: stagedSuffix, dirs: map[string]bool{}}}
	if earlier, err := readManifest(fsys, dir); err == nil {
		if r.base, err = newBase(ctx, fsys, dir, earlier); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, fault.NotFound) {
		return nil, err
	}
	if err := vfs.MkdirAllSynced(fsys, filepath.Join(dir, stagingName)); err != nil {
		return nil, err
	}
	var m *Manifest
	if err = source(ctx, r.base, r.receive); err == nil {
		m, err = r.commit()
	}
	if err != nil {
		// The failure that led here is the one to report.
		_, _ = r.closeFile(), settle(fsys, dir)
		return nil, err
	}
	if err := settle(fsys, dir); err != nil {
		return nil, err
	}
	return &Stored{Manifest: m, Copied: r.copied}, nil
}

// lockTarget looks before it locks, so as to leave no lock file in a directory that is someone else's.
func lockTarget(fsys vfs.FS, dir string) (io.Closer, error) {
	_, _, err := Open(fsys, dir)
	// A directory that cannot be searched has failed Open too.
	isStore, _ := vfs.Exists(fsys, filepath.Join(dir, datadir.IdentityFile))
	begun, _ := vfs.Exists(fsys, filepath.Join(dir, stagingName))
	switch missing := errors.Is(err, fault.NotFound); {
	case isStore || missing && !begun:
		err = checkEmpty(fsys, dir)
	case missing:
		err = nil
	case err != nil:
		err = fmt.Errorf("%w. There is no telling whose backup this is, so give a new or empty directory", err)
	}
	if err == nil {
		err = vfs.MkdirAllSynced(fsys, dir)
	}
	if err != nil {
		return nil, err
	}
	if info, err := fsys.Stat(dir); err != nil {
		return nil, err
	} else if info.Mode()&fs.ModeSticky == 0 {
		if err := fsys.MakePrivate(dir); err != nil {
			return nil, err
		}
	}
	lock, err := fsys.Lock(filepath.Join(dir, datadir.LockFile))
	if errors.Is(err, vfs.ErrLocked) {
		err = fault.New(fault.DirectoryLocked, "another backup is being written to %s; wait for it to end", dir)
	}
	return lock, err
}

// receiver writes the chunks of one backup.
type receiver struct {
	tree
	base     *Base
	manifest []byte
	copied   int64
}

func (r *receiver) receive(c Chunk) error {
	if c.Name == ManifestName {
		if len(c.Data) > manifestBytesMax-len(r.manifest) {
			return fault.New(fault.LimitReached, "the backup's manifest is larger than 2 GiB")
		}
		r.manifest = append(r.manifest, c.Data...)
		return nil
	}
	r.copied += int64(len(c.Data))
	if c.Kept == 0 {
		return r.append(c.Name, c.Data)
	}
	if r.base == nil || r.base.Files[c.Name].Size != c.Kept || r.writing(c.Name) {
		return errGarbled
	}
	kept := File{Name: c.Name, Size: c.Kept, CRC: r.base.Files[c.Name].CRC}
	if len(c.Data) == 0 {
		return r.list(kept)
	}
	if err := r.resume(kept); err != nil {
		return err
	}
	return r.append(c.Name, c.Data)
}

// resume opens a file of the earlier backup so that it can grow. Bytes past its listed end are
// never overwritten, since a hard-linked copy of the directory may list them.
func (r *receiver) resume(f File) error {
	path := pathOf(r.root, f.Name)
	info, err := r.fs.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == f.Size {
		return r.extend(path, f)
	}
	return f.Read(r.fs, r.root, func(data []byte) error { return r.append(f.Name, data) })
}

// commit checks what has arrived, and makes it the directory's backup.
func (r *receiver) commit() (*Manifest, error) {
	path := filepath.Join(r.root, stagingName, ManifestName)
	m, err := decodeManifest(path, r.manifest)
	if err != nil || !slices.Equal(m.Files, r.files) {
		return nil, errors.Join(errGarbled, err)
	}
	// A server of an older release pays no heed to the base.
	if err := cmp.Or(r.base.CheckCluster(m.ClusterID), r.base.checkHistory(m.Shards)); err != nil {
		return nil, err
	}
	if err := r.sync(); err != nil {
		return nil, err
	}
	return m, vfs.WriteFileAtomic(r.fs, path, r.manifest)
}
