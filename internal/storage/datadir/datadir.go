package datadir

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Format is the newest version of the directory's layout and of every file in it. A directory's
// version is that of the rules in force on its node, so a release that lacks those refuses it.
const Format = 2

// The files that this package keeps.
const (
	IdentityFile = "identity"
	LockFile     = "lock"
)

// Identity says whose data a directory holds.
type Identity struct {
	ClusterID string
	NodeID    int32
	// Member is set once the node has run in a cluster. Its journal may then hold
	// entries that were never committed, so only the Raft driver may open it.
	Member bool
	// Format is the directory's version, or zero for the first.
	Format uint16
}

// NewClusterID returns a random ID in Kafka's spelling.
func NewClusterID() string {
	for {
		var id [16]byte
		_, _ = rand.Read(id[:]) // It never fails.
		// Kafka's tools would take a leading dash for a flag.
		if text := base64.RawURLEncoding.EncodeToString(id[:]); text[0] != '-' {
			return text
		}
	}
}

// Lock creates dir if need be, makes it private, and keeps every other process out of it until the lock is closed.
func Lock(fsys vfs.FS, dir string) (io.Closer, error) {
	if err := vfs.MkdirAllSynced(fsys, dir); err != nil {
		return nil, fmt.Errorf("create the data directory %s: %w", dir, err)
	}
	lock, err := fsys.Lock(filepath.Join(dir, LockFile))
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return nil, fault.New(fault.DirectoryLocked, "the data directory %s is in use by another oncelog; stop that one, or choose another directory", dir)
	case err != nil:
		return nil, fmt.Errorf("lock the data directory %s: %w", dir, err)
	}
	if err := MakePrivate(fsys, dir); err != nil {
		return nil, errors.Join(fmt.Errorf("make the data directory %s private: %w", dir, err), lock.Close())
	}
	// The last process may have died after naming the identity file and before syncing that.
	if err := fsys.SyncDir(dir); err != nil {
		return nil, errors.Join(fmt.Errorf("sync the data directory %s: %w", dir, err), lock.Close())
	}
	return lock, nil
}

// Read returns a directory's identity. found is false for one that has never held data.
func Read(fsys vfs.FS, dir string) (id Identity, found bool, err error) {
	path := filepath.Join(dir, IdentityFile)
	data, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, false, checkUnused(fsys, dir)
	}
	if err != nil {
		return Identity{}, false, fmt.Errorf("read %s: %w", path, err)
	}
	id, err = decode(path, data)
	return id, err == nil, err
}

// checkUnused refuses a directory with no identity in which the store would overwrite something.
func checkUnused(fsys vfs.FS, dir string) error {
	for _, name := range []string{"journal", "topics", "ids"} {
		switch exists, err := vfs.Exists(fsys, filepath.Join(dir, name)); {
		case err != nil:
			return err
		case exists:
			return fault.New(fault.Damaged, "%s holds %q but no %q file: it is not an oncelog data directory, or that file was lost", dir, name, IdentityFile)
		}
	}
	return nil
}

// Write durably replaces a directory's identity.
func Write(fsys vfs.FS, dir string, id Identity) error {
	path := filepath.Join(dir, IdentityFile)
	if err := vfs.WriteFileAtomic(fsys, path, encode(id)); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

const (
	formatLine = "oncelog format %d\n"
	bodyLines  = "cluster %q\nnode %d\nmember %t\n"
)

func encode(id Identity) []byte {
	data := fmt.Appendf(nil, formatLine+bodyLines, max(id.Format, 1), id.ClusterID, id.NodeID, id.Member)
	return fmt.Appendf(data, "crc32c %08x\n", crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}

func decode(path string, data []byte) (id Identity, err error) {
	// Only the first line is promised to look the same in later formats.
	r := bytes.NewReader(data)
	var format int
	if _, err = fmt.Fscanf(r, formatLine, &format); err == nil && format > Format {
		return Identity{}, fault.New(fault.NewerFormat, "%s says that the data has format version %d, and this release reads up to version %d; run a newer oncelog", path, format, Format)
	}
	if format > 1 {
		id.Format = uint16(format)
	}
	if err == nil {
		_, err = fmt.Fscanf(r, bodyLines, &id.ClusterID, &id.NodeID, &id.Member)
	}
	if err == nil && !bytes.Equal(data, encode(id)) {
		err = errors.New("its checksum does not match")
	}
	if err != nil {
		return Identity{}, &fault.CorruptionError{Path: path, Err: err}
	}
	return id, nil
}
