package backup

import (
	"bytes"
	"context"
	"hash/crc32"
	"path"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// ChunkBytes is the most that a Chunk holds.
const ChunkBytes = 1 << 20

// Chunk is the next bytes of one file of a backup. The manifest is the last file.
type Chunk struct {
	Name string
	// Kept, in a file's first chunk, says that the file begins with the Base's file of its name,
	// and is the size of that.
	Kept int64
	Data []byte // valid until the call that it is passed to returns
	// Total is the size of all the files but the manifest, kept bytes included.
	Total int64
}

// Source passes a backup to send, without what base holds already. base may be nil.
type Source func(ctx context.Context, base *Base, send func(Chunk) error) error

// Files reads the files of a cut, wherever they are. Names are from the top of the backup.
type Files interface {
	Sum(ctx context.Context, of shard.ID, name string, size int64) (Sum, error)
	// Read returns exactly size bytes, which is at most ChunkBytes.
	Read(ctx context.Context, of shard.ID, name string, offset, size int64) ([]byte, error)
}

// Send passes a cut to send in chunks. m says whose backup it is; Send fills in the rest.
func Send(ctx context.Context, files Files, cut *engine.Cut, m *Manifest, base *Base, send func(Chunk) error) error {
	var owners []shard.ID
	for _, s := range cut.Shards {
		m.Shards = append(m.Shards, s.Saved)
		for _, f := range s.Files {
			m.Files = append(m.Files, File{Name: path.Join(s.Saved.Spec.Dir, f.Name), Size: f.Size})
			owners = append(owners, s.Saved.Spec.ID)
		}
	}
	if err := base.checkHistory(m.Shards); err != nil {
		return err
	}
	s := sender{files: files, base: base, total: m.Bytes(), send: send}
	for i := range m.Files {
		if err := s.sendFile(ctx, owners[i], &m.Files[i]); err != nil {
			return err
		}
	}
	data, err := m.encode()
	for len(data) > 0 && err == nil {
		n := min(len(data), ChunkBytes)
		data, err = data[n:], send(Chunk{Name: ManifestName, Data: data[:n], Total: s.total})
	}
	return err
}

type sender struct {
	files Files
	base  *Base
	total int64
	send  func(Chunk) error
}

// sendFile sends at least one chunk, and sets the file's checksum.
func (s *sender) sendFile(ctx context.Context, owner shard.ID, f *File) error {
	kept, err := s.common(ctx, owner, f)
	if err != nil {
		return err
	}
	f.CRC = kept.CRC
	c := Chunk{Name: f.Name, Kept: kept.Size, Total: s.total}
	for pos := kept.Size; ; c.Kept = 0 {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if size := min(f.Size-pos, ChunkBytes); size > 0 {
			if c.Data, err = s.files.Read(ctx, owner, f.Name, pos, size); err != nil {
				return err
			}
			f.CRC, pos = crc32.Update(f.CRC, castagnoli, c.Data), pos+size
		}
		if err := s.send(c); err != nil || pos == f.Size {
			return err
		}
	}
}

// common returns the base's file if f begins with it, and else the Sum of no bytes.
func (s *sender) common(ctx context.Context, owner shard.ID, f *File) (Sum, error) {
	if s.base == nil {
		return Sum{}, nil
	}
	theirs := s.base.Files[f.Name]
	if theirs.Size <= 0 || theirs.Size > f.Size {
		return Sum{}, nil
	}
	ours, err := s.files.Sum(ctx, owner, f.Name, theirs.Size)
	if err != nil || !bytes.Equal(ours.SHA256, theirs.SHA256) {
		return Sum{}, err
	}
	return ours, nil
}
