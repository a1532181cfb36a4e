package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// baseFilesMax keeps a Base within one request. Smaller files beyond it are copied again.
const baseFilesMax = 250_000

// Base is the earlier backup that a new one replaces.
type Base struct {
	ClusterID string
	Shards    map[shard.ID]BaseShard
	Files     map[string]Sum // by name
}

// BaseShard says where a shard was copied from, and as of which entry.
type BaseShard struct {
	Node  shard.NodeID
	Index uint64
}

// Sum identifies the first Size bytes of a file.
type Sum struct {
	Size   int64  `cbor:"1,keyasint"`
	CRC    uint32 `cbor:"2,keyasint"`
	SHA256 []byte `cbor:"3,keyasint"`
}

// SumFile reads the first size bytes of a file below dir.
func SumFile(ctx context.Context, fsys vfs.FS, dir, name string, size int64) (Sum, error) {
	digest := sha256.New()
	crc, err := readFile(fsys, dir, File{Name: name, Size: size}, func(data []byte) error {
		digest.Write(data)
		return context.Cause(ctx)
	})
	return Sum{Size: size, CRC: crc, SHA256: digest.Sum(nil)}, err
}

// newBase reads the backup in dir. It leaves out damaged files, which are then copied again.
func newBase(ctx context.Context, fsys vfs.FS, dir string, m *Manifest) (*Base, error) {
	b := &Base{ClusterID: m.ClusterID, Shards: map[shard.ID]BaseShard{}, Files: map[string]Sum{}}
	for _, s := range m.Shards {
		b.Shards[s.Spec.ID] = BaseShard{Node: m.source(s.Spec.ID), Index: s.Index}
	}
	files := slices.SortedStableFunc(slices.Values(m.Files), func(a, b File) int { return cmp.Compare(b.Size, a.Size) })
	for _, f := range files[:min(len(files), baseFilesMax)] {
		sum, err := SumFile(ctx, fsys, dir, f.Name, f.Size)
		if err != nil && !errors.Is(err, fault.Damaged) {
			return nil, err
		}
		if err == nil && sum.CRC == f.CRC {
			b.Files[f.Name] = sum
		}
	}
	return b, nil
}

// CheckCluster refuses to replace another cluster's backup. b may be nil.
func (b *Base) CheckCluster(clusterID string) error {
	if b == nil || b.ClusterID == clusterID {
		return nil
	}
	return fault.New(fault.AlreadyExists, "the directory holds a backup of cluster %q, and this is cluster %q; give a new or empty directory", b.ClusterID, clusterID)
}

// checkHistory refuses to replace a backup that may be the only copy of some writes. b may be nil.
func (b *Base) checkHistory(shards []engine.Saved) error {
	for i := 0; b != nil && i < len(shards); i++ {
		s := &shards[i]
		earlier, ok := b.Shards[s.Spec.ID]
		if ok && (s.Index < earlier.Index || s.Spec.ID == shard.MetaID && s.Index-earlier.Index >= shard.Leap/2) {
			return fault.New(fault.AlreadyExists, "the store has been restored, recovered or set back since the backup in the directory, "+
				"which may hold writes that the store has lost; keep that backup, and give a new or empty directory")
		}
	}
	return nil
}
