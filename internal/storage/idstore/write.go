package idstore

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

const (
	ioBufferBytes = 128 << 10
	// writebackBytes spreads a large run's writes out, so that its
	// final sync does not hold up the journal's.
	writebackBytes = 1 << 20
)

// region writes one part of a file from front to back.
type region struct {
	file    vfs.File
	at      int64
	started int64 // where writeback has been asked up to
	buf     []byte
	err     error
}

func newRegion(file vfs.File, from, to int64) region {
	return region{file: file, at: from, started: from, buf: make([]byte, 0, min(to-from, ioBufferBytes)+1024)}
}

func (r *region) flush() {
	if r.err == nil && len(r.buf) > 0 {
		_, r.err = r.file.WriteAt(r.buf, r.at)
	}
	r.at += int64(len(r.buf))
	r.buf = r.buf[:0]
	if r.at-r.started >= writebackBytes {
		r.file.StartWriteback(r.started, r.at-r.started)
		r.started = r.at
	}
}

// summed flushes r after folding what it holds into crc.
func (r *region) summed(crc *uint32) {
	*crc = crc32.Update(*crc, castagnoli, r.buf)
	r.flush()
}

// runWriter writes a run in constant memory. Filter blocks and buckets are both chosen by
// a fingerprint's top bits, so sorted entries fill all three regions in order.
type runWriter struct {
	header
	filter, directory, data region

	block     int  // being filled
	bits      mask // set in it so far
	bucket    int  // being filled
	bucketPos int  // where it starts in data.buf
}

func (w *runWriter) add(s slot) {
	if block := scale(s.f.Hi, w.blocks); block != w.block {
		w.endBlocks(block)
	}
	if bucket := scale(s.f.Hi, w.buckets); bucket != w.bucket {
		w.endBuckets(bucket)
	}
	m := maskOf(s.f)
	w.bits = mask{w.bits.a | m.a, w.bits.b | m.b, w.bits.c | m.c, w.bits.d | m.d}
	w.data.buf = w.appendEntry(w.data.buf, s)
	w.entries++
	if s.at == tombstone {
		w.tombstones++
	}
}

func (w *runWriter) endBlocks(before int) {
	for ; w.block < before; w.block++ {
		for _, word := range [...]uint64{w.bits.a, w.bits.b, w.bits.c, w.bits.d} {
			w.filter.buf = le.AppendUint64(w.filter.buf, word)
		}
		w.bits = mask{}
		if len(w.filter.buf) >= ioBufferBytes {
			w.filter.summed(&w.filterCRC)
		}
	}
}

func (w *runWriter) endBuckets(before int) {
	for ; w.bucket < before; w.bucket++ {
		w.directory.buf = le.AppendUint32(w.directory.buf, uint32(w.entries))
		w.directory.buf = le.AppendUint32(w.directory.buf, crc32.Checksum(w.data.buf[w.bucketPos:], castagnoli))
		if len(w.directory.buf) >= ioBufferBytes {
			w.directory.summed(&w.directoryCRC)
		}
		if len(w.data.buf) >= ioBufferBytes {
			w.data.flush()
		}
		w.bucketPos = len(w.data.buf)
	}
}

// writeRun creates a run from what fill adds, in order and within bound, and syncs
// its contents but not its name. On failure it leaves no file.
func writeRun(fs vfs.FS, path string, bound contents, fill func(*runWriter) error) (err error) {
	file, err := fs.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return fmt.Errorf("create a run of IDs: %w", err)
	}
	defer func() {
		if err = errors.Join(err, file.Close()); err != nil {
			_ = fs.Remove(path) // Restore removes it otherwise.
			err = fmt.Errorf("write %s: %w", path, err)
		}
	}()
	w := &runWriter{header: plan(bound)}
	w.filter = newRegion(file, headerBytes, w.directoryAt())
	w.directory = newRegion(file, w.directoryAt(), w.entriesAt())
	w.data = newRegion(file, w.entriesAt(), w.entryAt(bound.entries))
	if err := fill(w); err != nil {
		return err
	}
	w.endBlocks(w.blocks)
	w.endBuckets(w.buckets)
	w.filter.summed(&w.filterCRC)
	w.directory.summed(&w.directoryCRC)
	w.data.flush()
	if err := errors.Join(w.filter.err, w.directory.err, w.data.err); err != nil {
		return err
	}
	if _, err := file.WriteAt(w.encode(), 0); err != nil {
		return err
	}
	return file.Sync()
}
