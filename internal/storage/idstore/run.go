package idstore

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"
	"sort"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// runFile is an open run with a checked header.
type runFile struct {
	header
	path string
	file vfs.File
}

func openRunFile(fs vfs.FS, path string) (_ runFile, err error) {
	r := runFile{path: path}
	if r.file, err = fs.OpenFile(path, os.O_RDONLY); err != nil {
		return runFile{}, fmt.Errorf("open a run of IDs: %w", err)
	}
	defer func() {
		if err != nil {
			_ = r.file.Close()
		}
	}()
	size, err := r.file.Size()
	if err != nil {
		return runFile{}, err
	}
	head := make([]byte, min(size, headerBytes))
	if err := r.readAt(head, 0); err != nil {
		return runFile{}, err
	}
	if r.header, err = decodeHeader(head, size); errors.Is(err, fault.NewerFormat) {
		return runFile{}, fmt.Errorf("%s: %w", path, err)
	} else if err != nil {
		return runFile{}, r.damaged(0, err)
	}
	return r, nil
}

func (r *runFile) readAt(b []byte, pos int64) error {
	if err := vfs.ReadFull(r.file, b, pos); err != nil {
		return fmt.Errorf("read %s at byte %d: %w", r.path, pos, err)
	}
	return nil
}

func (r *runFile) damaged(pos int64, err error) error {
	return &fault.CorruptionError{Path: r.path, Pos: pos, Err: err}
}

// bucketAt decodes the directory entry that b starts with, given where the last one ended.
func (r *runFile) bucketAt(b []byte, from int) (to int, crc uint32, err error) {
	to = int(le.Uint32(b))
	if from < 0 || to < from || to > r.entries {
		return 0, 0, r.damaged(r.directoryAt(), errors.New("a bucket lies outside the file"))
	}
	return to, le.Uint32(b[4:]), nil
}

// run is a run ready for lookups. It is mapped where the system allows, so that its filter
// lies in the page cache and it needs no descriptor.
type run struct {
	runFile
	seq       uint64
	pool      *Pool
	mapped    []byte // the whole file, or nil
	filter    filter
	directory []byte
}

func openRun(fs vfs.FS, path string, seq uint64, pool *Pool) (*run, error) {
	file, err := openRunFile(fs, path)
	if err != nil {
		return nil, err
	}
	r := &run{runFile: file, seq: seq, pool: pool}
	if err := r.loadIndex(); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *run) loadIndex() (err error) {
	if osFile := r.file.OS(); osFile != nil && r.pool != nil && r.pool.mappings.Load() < mappingsMax {
		r.mapped = mapFile(osFile, r.size(), r.entriesAt())
	}
	index := r.mapped
	if index != nil {
		r.pool.mappings.Add(1)
		err, r.file = r.file.Close(), nil
	} else {
		index = make([]byte, r.entriesAt())
		err = r.readAt(index, 0)
	}
	if err != nil {
		return err
	}
	r.filter, r.directory = index[headerBytes:r.directoryAt()], index[r.directoryAt():r.entriesAt()]

	defer r.catchFault(debug.SetPanicOnFault(true), &err)
	if crc32.Checksum(r.filter, castagnoli) != r.filterCRC {
		return r.damaged(headerBytes, errChecksum)
	}
	if crc32.Checksum(r.directory, castagnoli) != r.directoryCRC {
		return r.damaged(r.directoryAt(), errChecksum)
	}
	return nil
}

// catchFault, deferred, turns a failed read of a mapped page into an error.
func (r *run) catchFault(before bool, err *error) {
	debug.SetPanicOnFault(before)
	switch p := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fault.New(fault.Storage, "read %s: the disk failed, or the file was cut short while in use", r.path)
	default:
		panic(p)
	}
}

// get searches f's bucket, after checking it. buf is scratch space.
func (r *run) get(f Fingerprint, buf *[]byte) (stamp, error) {
	bucket, from := scale(f.Hi, r.buckets), 0
	if bucket > 0 {
		from = int(le.Uint32(r.directory[(bucket-1)*bucketBytes:]))
	}
	to, crc, err := r.bucketAt(r.directory[bucket*bucketBytes:], from)
	if err != nil {
		return absent, err
	}
	var data []byte
	width := r.entryBytes()
	if r.mapped != nil {
		data = r.mapped[r.entryAt(from):r.entryAt(to)]
	} else {
		*buf = slices.Grow((*buf)[:0], (to-from)*width)
		data = (*buf)[:(to-from)*width]
		if err := r.readAt(data, r.entryAt(from)); err != nil {
			return absent, err
		}
	}
	if crc32.Checksum(data, castagnoli) != crc {
		return absent, r.damaged(r.entryAt(from), errChecksum)
	}
	i := sort.Search(to-from, func(i int) bool { return !ReadFingerprint(data[i*width:]).Less(f) })
	if i == to-from || ReadFingerprint(data[i*width:]) != f {
		return absent, nil
	}
	return r.stampIn(data[i*width:]), nil
}

// close releases the run's mapping or descriptor. Its header stays valid.
func (r *run) close() (err error) {
	if r.mapped != nil {
		err = unmap(r.mapped)
		r.pool.mappings.Add(-1)
	} else if r.file != nil {
		err = r.file.Close()
	}
	r.file, r.mapped, r.filter, r.directory = nil, nil, nil, nil
	return err
}
