package idstore

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// scanner reads a run from front to back, checking each bucket.
type scanner struct {
	*runFile
	directory, data *bufio.Reader
	bucket          int // the next to read
	entry           int // the first of that bucket
	raw             []byte
	slots           []slot
}

func newScanner(r *runFile) *scanner {
	reader := func(from, to int64) *bufio.Reader {
		return bufio.NewReaderSize(io.NewSectionReader(r.file, from, to-from), int(min(to-from, ioBufferBytes)))
	}
	return &scanner{runFile: r, directory: reader(r.directoryAt(), r.entriesAt()), data: reader(r.entriesAt(), r.size())}
}

// next returns the next bucket that has entries, valid until the next call, or nil at the end.
func (sc *scanner) next() ([]slot, error) {
	for sc.bucket < sc.buckets {
		if err := sc.read(sc.directory, bucketBytes); err != nil {
			return nil, err
		}
		to, crc, err := sc.bucketAt(sc.raw, sc.entry)
		if err != nil {
			return nil, err
		}
		width := sc.entryBytes()
		if err := sc.read(sc.data, (to-sc.entry)*width); err != nil {
			return nil, err
		}
		if crc32.Checksum(sc.raw, castagnoli) != crc {
			return nil, sc.damaged(sc.entryAt(sc.entry), errChecksum)
		}
		sc.bucket, sc.entry, sc.slots = sc.bucket+1, to, sc.slots[:0]
		for b := sc.raw; len(b) > 0; b = b[width:] {
			sc.slots = append(sc.slots, slot{ReadFingerprint(b), sc.stampIn(b)})
		}
		if len(sc.slots) > 0 {
			return sc.slots, nil
		}
	}
	if sc.entry != sc.entries {
		return nil, sc.damaged(sc.directoryAt(), errors.New("the directory leaves entries out"))
	}
	return nil, nil
}

func (sc *scanner) read(from *bufio.Reader, n int) error {
	sc.raw = slices.Grow(sc.raw[:0], n)[:n]
	if _, err := io.ReadFull(from, sc.raw); err != nil {
		return fmt.Errorf("read %s: %w", sc.path, err)
	}
	return nil
}

// RunInfo describes a run file.
type RunInfo struct {
	IDs        int
	Tombstones int
	Bytes      int64
	// FirstMillis and LastMillis bound its commit times, by the shard's clock.
	FirstMillis, LastMillis int64
}

// checkRun reads a whole run file, and checks every checksum and that a lookup would find
// every entry. Damage is a *fault.CorruptionError. It may run beside the file's store.
// It reports the bytes that it reads to pace, whose error ends the check.
func checkRun(fs vfs.FS, path string, pace func(bytes int64) error) (RunInfo, error) {
	r, err := openRun(fs, path, 0, nil)
	if err != nil {
		return RunInfo{}, err
	}
	defer r.close() //nolint:errcheck // It was only read.
	var previous Fingerprint
	entry, tombstones, paced := 0, 0, int64(0)
	for sc := newScanner(&r.runFile); ; {
		slots, err := sc.next()
		if err != nil {
			return RunInfo{}, err
		}
		if read := r.entryAt(entry); slots == nil || read-paced >= ioBufferBytes {
			if err := pace(read - paced); err != nil {
				return RunInfo{}, err
			}
			paced = read
		}
		if slots == nil {
			break
		}
		for _, s := range slots {
			m := maskOf(s.f)
			switch {
			case entry > 0 && !previous.Less(s.f), scale(s.f.Hi, r.buckets) != sc.bucket-1:
				return RunInfo{}, r.damaged(r.entryAt(entry), errors.New("an entry is out of order"))
			case !m.in(r.filter.block(s.f)):
				return RunInfo{}, r.damaged(r.entryAt(entry), errors.New("an entry is missing from the filter"))
			case s.at == tombstone:
				tombstones++
			case s.at < r.first || s.at > r.last:
				return RunInfo{}, r.damaged(r.entryAt(entry), errors.New("a commit time lies outside the header's"))
			}
			previous = s.f
			entry++
		}
	}
	if tombstones != r.tombstones {
		return RunInfo{}, r.damaged(0, errors.New("the header miscounts tombstones"))
	}
	return RunInfo{r.entries - tombstones, tombstones, r.size(), int64(r.first), int64(r.last)}, nil
}
