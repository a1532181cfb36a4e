package segment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

// leadBytesMin covers a batch's offset, length, epoch, version and checksum. So a reference gives
// back the entry's own offset and epoch, and the batch's checksum vouches for the rest.
const leadBytesMin = 21

var errBadReference = fault.New(fault.Damaged, "the journal has a malformed reference to staged batches")

type fileID struct {
	base       int64
	generation uint64
}

// piece is one batch of a reference. Only the bytes between lead and trail are read from the file.
type piece struct {
	fileID
	pos         int64
	lead, trail []byte
}

func (p *piece) size() int  { return batch.Batch(p.lead).Size() }
func (p *piece) end() int64 { return p.pos + int64(p.size()) }

// appendReference encodes a piece. The blocks at a run's edges are shared with other batches and
// will be written again, so the reference has the batch's part of those.
func (p *plannedPiece) appendReference(dst []byte, blockBytes int64) []byte {
	size := int64(len(p.batch))
	firstBlock, lastBlock := (p.hold.from+blockBytes-1)/blockBytes*blockBytes, p.hold.to/blockBytes*blockBytes
	lead := min(max(firstBlock-p.pos, leadBytesMin), size)
	trail := min(max(lastBlock-p.pos, lead), size)
	s := p.hold.segment
	dst = codec.AppendInts(dst, s.Base, int64(s.Generation), p.pos)
	return codec.AppendBytes(codec.AppendBytes(dst, p.batch[:lead]), p.batch[trail:])
}

func decodeReference(reference []byte) (pieces []piece, err error) {
	for d := (codec.Decoder{Data: reference}); len(d.Data) > 0; {
		p := piece{fileID{d.Int(), uint64(d.Int())}, d.Int(), d.Bytes(), d.Bytes()}
		if d.Err() != nil || p.base < 0 || p.pos < 0 || p.pos > segmentBytesMax || len(p.lead) < leadBytesMin ||
			p.size() < max(len(p.lead)+len(p.trail), batch.HeaderSize) {
			return nil, errBadReference
		}
		pieces = append(pieces, p)
	}
	return pieces, nil
}

// Load appends the batches that a reference stands for, as their entry had them. The reference
// has been given to Hold. Damage gives a *fault.CorruptionError.
func (l *Log) Load(dst, reference []byte) ([]byte, error) {
	pieces, err := decodeReference(reference)
	for i := 0; err == nil && i < len(pieces); i++ {
		s := l.heldSegment(pieces[i].fileID)
		if s == nil {
			return dst, fmt.Errorf("load staged batches in %s: they are not held", l.dir)
		}
		dst, err = pieces[i].load(dst, &s.log)
	}
	return dst, err
}

func (l *Log) heldSegment(id fileID) *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.staged, func(s *segment) bool { return id == fileID{s.Base, s.Generation} }); i >= 0 {
		return l.staged[i]
	}
	return nil
}

func (p *piece) load(dst []byte, f *file) ([]byte, error) {
	start := len(dst)
	dst = append(dst, p.lead...)
	// In steps, so that the file's size bounds the memory.
	for end := start + p.size() - len(p.trail); len(dst) < end; {
		at, n := len(dst), min(end-len(dst), 4*scanBytes)
		dst = slices.Grow(dst, n+len(p.trail))[:at+n]
		if _, err := f.ReadAt(dst[at:], p.pos+int64(at-start)); err != nil {
			return dst, err
		}
	}
	dst = append(dst, p.trail...)
	if _, err := batch.Check(dst[start:]); err != nil {
		return dst, f.damaged(p.pos, fmt.Errorf("a staged batch is damaged: %w", err))
	}
	return dst, nil
}

// VerifyStaged checks the batches that references stand for, in a log that is not open. If one
// is damaged, it returns the reference's place in the list and the finding. A repair also sets
// aside the bytes of that reference and the later ones.
func VerifyStaged(in *inspect.Inspector, dir string, references [][]byte) (damaged int, found *inspect.Finding, err error) {
	l := holding(in.FS, dir, references)
	defer l.Close()
	var buf []byte
	for i, reference := range references {
		if buf, err = l.Load(buf[:0], reference); err == nil {
			err = in.Read(int64(len(buf)))
		}
		if errors.Is(err, fault.Damaged) || isDamage(err) {
			found = in.Found(dir, err)
			return i, found, setStagedAside(in, dir, references[i:], found)
		} else if err != nil {
			return 0, nil, err
		}
	}
	return 0, nil, nil
}

// holding returns a log that can only load references.
func holding(fsys vfs.FS, dir string, references [][]byte) *Log {
	l := New(fsys, dir, NewPool(PoolOptions{OpenFilesMax: 16, ReadOnly: true}))
	for _, reference := range references {
		_ = l.Hold(0, reference) // Load meets the error.
	}
	l.restoreHolds()
	return l
}

func setStagedAside(in *inspect.Inspector, dir string, references [][]byte, found *inspect.Finding) error {
	if !in.Repair {
		return nil
	}
	l := holding(in.FS, dir, references)
	defer l.Close()
	for _, s := range l.staged {
		part := inspect.Finding{Path: s.log.path}
		if err := in.SetAside(&part, s.holds[0].from, s.heldEnd()); err != nil {
			return err
		}
		if found.Aside == "" || part.Path == found.Path {
			found.Aside = part.Aside
		}
	}
	return nil
}
