package idstore

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

// Verify checks the runs that a checkpoint's state lists, in the directory of a shard that is
// not open. A repair copies the whole buckets of each damaged run to a new one, and returns
// the state that lists those; it returns nil if there was nothing to mend.
func Verify(in *inspect.Inspector, shardDir string, data []byte) (repaired []byte, err error) {
	st, err := decodeState(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", shardDir, err)
	}
	dir := filepath.Join(shardDir, Dir)
	var lastSeq uint64
	for _, ref := range st.Runs {
		lastSeq = max(lastSeq, ref.Seq)
	}
	var runs []runRef
	for _, ref := range st.Runs {
		path := filepath.Join(dir, runName(ref.Seq))
		damage := checkListedRun(in, path, ref)
		if damage == nil {
			runs = append(runs, ref)
			continue
		} else if !errors.Is(damage, fault.Damaged) {
			return nil, damage
		}
		lastSeq++
		salvaged, err := salvageRun(in, in.Found(path, damage), ref, lastSeq)
		if err != nil {
			return nil, err
		}
		runs = append(runs, salvaged...)
	}
	if !in.Repair || slices.Equal(runs, st.Runs) {
		return nil, nil
	}
	if len(runs) > 0 {
		if err := in.FS.SyncDir(dir); err != nil {
			return nil, err
		}
	}
	st.Runs = runs
	body, err := shard.Marshal(&st)
	return append([]byte{stateVersion}, body...), err
}

func checkListedRun(in *inspect.Inspector, path string, ref runRef) error {
	in.Files++
	r, err := openListedRun(in, path, ref)
	if err != nil {
		return err
	}
	defer r.file.Close()
	_, err = checkRun(in.FS, path, in.Read)
	return err
}

// Check reads the runs of an open store, and reports their damage to in. It may run beside any other method.
func (s *Store) Check(in *inspect.Inspector) error {
	for _, r := range s.liveRuns() {
		in.Files++
		_, err := checkRun(s.env.FS, r.path, in.Read)
		switch {
		case err == nil || !slices.Contains(s.liveRuns(), r): // Its file may go at any time.
		case errors.Is(err, fault.Damaged) || errors.Is(err, fs.ErrNotExist):
			in.Found(r.path, err).Loss = "some of the remembered IDs in this file"
		default:
			return err
		}
	}
	return nil
}

func (s *Store) liveRuns() (runs []*run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.layers {
		if l.run != nil && !s.closing.Load() {
			runs = append(runs, l.run)
		}
	}
	return runs
}

func openListedRun(in *inspect.Inspector, path string, ref runRef) (runFile, error) {
	r, err := openRunFile(in.FS, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = &fault.CorruptionError{Path: path, Err: errors.New("the file is missing")}
	case err == nil && r.crc != ref.CRC:
		err = errors.Join(r.damaged(0, errors.New("it is not the run that the checkpoint lists")), r.file.Close())
	}
	return r, err
}

// salvageRun says in f what a repair loses. In a repair it returns the run, if any, that has the rest.
func salvageRun(in *inspect.Inspector, f *inspect.Finding, ref runRef, seq uint64) ([]runRef, error) {
	const consequence = ", which then count as new"
	if in.Repair {
		if err := in.SetAside(f, 0, math.MaxInt64); err != nil {
			return nil, err
		}
	}
	r, err := openListedRun(in, f.Path, ref)
	if errors.Is(err, fault.Damaged) {
		f.Loss = "all the remembered IDs in this file" + consequence
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer r.file.Close()
	whole := 0
	if err := r.eachWholeEntry(func(slot) { whole++ }); err != nil {
		return nil, err
	}
	if whole < r.entries {
		f.Loss = fmt.Sprintf("%d of the %d remembered IDs in this file%s", r.entries-whole, r.entries, consequence)
	}
	if !in.Repair || whole == 0 {
		return nil, nil
	}

	path := filepath.Join(filepath.Dir(f.Path), runName(seq))
	if err := in.FS.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) { // No checkpoint lists it.
		return nil, err
	}
	var written *runWriter
	err = writeRun(in.FS, path, r.contents, func(w *runWriter) error {
		written = w
		return r.eachWholeEntry(w.add)
	})
	if err != nil {
		return nil, err
	}
	return []runRef{{seq, written.crc}}, nil
}

// eachWholeEntry visits, in order, the entries of the buckets whose checksums hold.
func (r *runFile) eachWholeEntry(visit func(slot)) error {
	// A bucket this much above the average size means a damaged directory.
	const bucketEntriesMax = 1 << 16
	directory := make([]byte, r.entriesAt()-r.directoryAt())
	if err := r.readAt(directory, r.directoryAt()); err != nil {
		return err
	}
	var raw []byte
	from, width := 0, r.entryBytes()
	for entry := range slices.Chunk(directory, bucketBytes) {
		to, crc, err := r.bucketAt(entry, from)
		if err == nil && to-from <= bucketEntriesMax {
			raw = slices.Grow(raw[:0], (to-from)*width)[:(to-from)*width]
			if err := r.readAt(raw, r.entryAt(from)); err != nil {
				return err
			}
			if crc32.Checksum(raw, castagnoli) == crc {
				for b := range slices.Chunk(raw, width) {
					visit(slot{ReadFingerprint(b), r.stampIn(b)})
				}
			}
		}
		from = int(le.Uint32(entry))
	}
	return nil
}
