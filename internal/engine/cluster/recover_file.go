package cluster

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// recoveryFile is what a survivor remembers of recoveries. Other members have none.
type recoveryFile struct {
	Pending *Inventory `cbor:"1,keyasint,omitempty"`
	Done    *agreement `cbor:"2,keyasint,omitempty"` // the last that took effect
	// LostDisks are those of every recovery so far. They are refused for good.
	LostDisks []shard.DiskID `cbor:"3,keyasint,omitempty"`
	// Superseded holds the replicas that another survivor's copy is to replace.
	Superseded map[shard.ID]replicaID `cbor:"4,keyasint,omitempty"`
}

// agreement is a survivor's inventory and, once it has acted, the digests of all that it acted on.
type agreement struct {
	Own     *Inventory `cbor:"1,keyasint,omitempty"`
	Digests []digest   `cbor:"2,keyasint,omitempty"`
}

type digest [sha256.Size]byte

// digest covers all that the choices depend on, but not the map, whose encoding has no order.
func (inv Inventory) digest() digest {
	inv.Nodes = nil
	return sha256.Sum256(encode(inv))
}

func recoveryPath(dataDir string) string { return filepath.Join(dataDir, journal.DirName, "recovery") }

func (f recoveryFile) write(cfg engine.Config) error {
	data := encode(f)
	return vfs.WriteFileAtomic(cfg.FS, recoveryPath(cfg.Dir), binary.LittleEndian.AppendUint32(data, checksum(data)))
}

func readRecoveryFile(cfg engine.Config) (f recoveryFile, err error) {
	data, err := vfs.ReadFile(cfg.FS, recoveryPath(cfg.Dir))
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return f, err
	}
	if n := len(data) - 4; n < 0 || binary.LittleEndian.Uint32(data[n:]) != checksum(data[:n]) || shard.Unmarshal(data[:n], &f) != nil {
		return f, &fault.CorruptionError{Path: recoveryPath(cfg.Dir), Err: errChecksum}
	}
	return f, nil
}
