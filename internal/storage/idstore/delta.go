package idstore

import (
	"path"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// Image is a checkpoint of a store, with the shard's files in Dir. Runs are ordered by time,
// so a replica that is behind needs only another's newer ones. That holds as long as no ID
// was forgotten, and the store not cleared, between the two.
type Image struct {
	FS    vfs.FS
	Dir   string
	State []byte
}

// Horizon returns a time such that a checkpoint's runs hold every ID committed before it.
func Horizon(data []byte) (shard.Time, error) {
	st, err := decodeState(data)
	var horizon stamp
	for _, at := range st.Used {
		horizon = max(horizon, at)
	}
	for b := st.Inline; err == nil && len(b) > 0; b = b[slotBytes:] {
		horizon = min(horizon, stamp(le.Uint64(b[FingerprintBytes:])))
	}
	return horizon.time(), err
}

func (im Image) runPath(seq uint64) string { return filepath.Join(im.Dir, Dir, runName(seq)) }

func (im Image) header(seq uint64) (header, error) {
	r, err := openRunFile(im.FS, im.runPath(seq))
	if err != nil {
		return header{}, err
	}
	return r.header, r.file.Close()
}

// Omission describes the oldest runs, which a Suffix leaves out.
type Omission struct {
	Runs int        `cbor:"1,keyasint,omitempty"`
	Last shard.Time `cbor:"2,keyasint,omitempty"` // the newest commit time in them
}

// Suffix returns the runs that a replica with a Horizon lacks.
func (im Image) Suffix(horizon shard.Time) (parts []shard.Part, omitted Omission, err error) {
	st, err := decodeState(im.State)
	if err != nil {
		return nil, omitted, err
	}
	for _, ref := range st.Runs {
		h, err := im.header(ref.Seq)
		switch {
		case err != nil:
			return nil, omitted, err
		case len(parts) == 0 && h.last.time() < horizon:
			omitted = Omission{Runs: omitted.Runs + 1, Last: max(omitted.Last, h.last.time())}
		default:
			parts = append(parts, shard.Part{Name: path.Join(Dir, runName(ref.Seq)), Size: h.size()})
		}
	}
	return parts, omitted, nil
}

// Extend makes the image equal in its verdicts to other, whose Dir holds only a Suffix, and
// returns the new state. It moves other's runs, and syncs no directory.
func (im Image) Extend(other Image, omitted Omission) ([]byte, error) {
	ours, err := decodeState(im.State)
	if err != nil {
		return nil, err
	}
	st, err := decodeState(other.State)
	if err != nil {
		return nil, err
	}
	sent, seq := st.Runs[min(max(omitted.Runs, 0), len(st.Runs)):], uint64(0)
	st.Runs = nil
	for _, ref := range ours.Runs {
		seq = max(seq, ref.Seq)
		h, err := im.header(ref.Seq)
		switch {
		case err != nil:
		case omitted.Runs > 0 && h.first.time() <= omitted.Last:
			st.Runs = append(st.Runs, ref)
		default: // The suffix has all of it.
			err = im.FS.Remove(im.runPath(ref.Seq))
		}
		if err != nil {
			return nil, err
		}
	}
	for _, ref := range sent {
		seq++
		if err := im.FS.MkdirAll(filepath.Join(im.Dir, Dir)); err != nil {
			return nil, err
		}
		if err := im.FS.Rename(other.runPath(ref.Seq), im.runPath(seq)); err != nil {
			return nil, err
		}
		st.Runs = append(st.Runs, runRef{Seq: seq, CRC: ref.CRC})
	}
	body, err := shard.Marshal(&st)
	return append([]byte{stateVersion}, body...), err
}
