package cluster

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const diskFormat = 1

// diskFile is what a member remembers apart from its shards. It lies in the journal's
// directory, so that the two are wiped together.
type diskFile struct {
	Format int          `cbor:"1,keyasint"`
	Disk   shard.DiskID `cbor:"2,keyasint"`
	// Grown is set if the directory began as a single node's.
	Grown bool `cbor:"3,keyasint,omitempty"`
	// Retired holds, for each shard that has left this disk, the last replica that it had here.
	Retired map[shard.ID]replicaID `cbor:"4,keyasint"`
}

func diskPath(dataDir string) string { return filepath.Join(dataDir, journal.DirName, "member") }

func (f *diskFile) retired(id shard.ID, replica replicaID) bool {
	last, ok := f.Retired[id]
	return ok && replica <= last
}

func (f *diskFile) write(cfg engine.Config) error {
	data := encode(f)
	return vfs.WriteFileAtomic(cfg.FS, diskPath(cfg.Dir), binary.LittleEndian.AppendUint32(data, checksum(data)))
}

func readDiskFile(fsys vfs.FS, dataDir string) (*diskFile, error) {
	path := diskPath(dataDir)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return nil, err
	}
	f, n := new(diskFile), len(data)-4
	if n < 0 || binary.LittleEndian.Uint32(data[n:]) != checksum(data[:n]) || shard.Unmarshal(data[:n], f) != nil {
		return nil, &fault.CorruptionError{Path: path, Err: errChecksum}
	}
	if f.Format > diskFormat {
		return nil, fault.New(fault.NewerFormat, "%s has format version %d, and this build reads version %d: upgrade oncelog", path, f.Format, diskFormat)
	}
	return f, nil
}

// openDiskFile reads the file, or else makes the directory a member's.
func openDiskFile(cfg engine.Config) (*diskFile, error) {
	f, err := readDiskFile(cfg.FS, cfg.Dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	grown, factory := false, cfg.Factory
	cfg.Factory = func(env shard.Env) (shard.Machine, error) {
		grown = true
		return factory(env)
	}
	if err := single.CheckpointAll(cfg); errors.Is(err, single.ErrMember) {
		return nil, &fault.CorruptionError{Path: diskPath(cfg.Dir), Err: errors.New("the file is missing")}
	} else if err != nil {
		return nil, err
	}
	var random [8]byte
	rand.Read(random[:])
	f = &diskFile{Format: diskFormat, Disk: shard.DiskID(binary.LittleEndian.Uint64(random[:]) | 1), Grown: grown, Retired: map[shard.ID]replicaID{}}
	return f, f.write(cfg)
}
