package backup

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// ManifestName is the file that describes a backup.
const ManifestName = "manifest"

const manifestMagic = "OLBACKUP"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Manifest is all of a backup but its files' bytes.
type Manifest struct {
	Taken     time.Time `cbor:"1,keyasint"`
	ClusterID string    `cbor:"2,keyasint"`
	NodeID    int32     `cbor:"3,keyasint"`
	// Member is set for the backup of a cluster, which NodeID took.
	Member bool           `cbor:"4,keyasint,omitempty"`
	Shards []engine.Saved `cbor:"5,keyasint"`
	Files  []File         `cbor:"6,keyasint,omitempty"`
	// Sources names the node that each shard was copied from, unless that is NodeID.
	Sources map[shard.ID]shard.NodeID `cbor:"7,keyasint,omitempty"`
	// Format is the version of the directory that was copied, or zero for the first. It is stored as the manifest's version.
	Format uint16 `cbor:"-"`
}

// File is one file of a backup.
type File struct {
	Name string `cbor:"1,keyasint"` // slash-separated, from the top of the backup
	Size int64  `cbor:"2,keyasint"`
	CRC  uint32 `cbor:"3,keyasint"`
}

// Bytes is the size of the backup's files.
func (m *Manifest) Bytes() (total int64) {
	for _, f := range m.Files {
		total += f.Size
	}
	return total
}

func (m *Manifest) source(id shard.ID) shard.NodeID {
	return cmp.Or(m.Sources[id], shard.NodeID(m.NodeID))
}

// checkName refuses a name that could reach outside a shard's directory. Names come over
// the network, and from directories that anyone may have made.
func checkName(name string) error {
	top, _, nested := strings.Cut(name, "/")
	if !nested || !slices.Contains(shardDirs, top) || strings.HasSuffix(name, stagedSuffix) ||
		name != path.Clean(name) || strings.Contains(name, `\`) || !filepath.IsLocal(name) {
		return fault.New(fault.InvalidRequest, "%q cannot be the name of a file in a backup", name)
	}
	return nil
}

func (m *Manifest) encode() ([]byte, error) {
	body, err := shard.Marshal(m)
	data := append(append([]byte(manifestMagic), byte(max(m.Format, 1))), body...)
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)), err
}

func decodeManifest(file string, data []byte) (*Manifest, error) {
	damaged := func(err error) error { return &fault.CorruptionError{Path: file, Err: err} }
	end := len(data) - crc32.Size
	if end <= len(manifestMagic) || !bytes.HasPrefix(data, []byte(manifestMagic)) {
		return nil, damaged(errors.New("it does not start as a backup's manifest does"))
	}
	if crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return nil, damaged(errors.New("its checksum does not match"))
	}
	version := data[len(manifestMagic)]
	if version < 1 || version > datadir.Format {
		return nil, fault.New(fault.NewerFormat, "%s has format version %d, and this release reads up to version %d; run a newer oncelog", file, version, datadir.Format)
	}
	m := new(Manifest)
	if version > 1 {
		m.Format = uint16(version)
	}
	err := shard.Unmarshal(data[len(manifestMagic)+1:end], m)
	for _, s := range m.Shards {
		err = errors.Join(err, s.Spec.Check())
	}
	for _, f := range m.Files {
		if err = errors.Join(err, checkName(f.Name)); f.Size < 0 {
			err = fmt.Errorf("%s has a negative size", f.Name)
		}
	}
	if err != nil {
		return nil, damaged(err)
	}
	return m, nil
}

func readManifest(fsys vfs.FS, dir string) (*Manifest, error) {
	file := filepath.Join(dir, ManifestName)
	data, err := vfs.ReadFile(fsys, file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.NotFound, "%s has no %q file: it is not a backup, or the backup did not finish", dir, ManifestName)
	} else if err != nil {
		return nil, err
	}
	return decodeManifest(file, data)
}
