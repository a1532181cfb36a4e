package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// file is a file that is open only while it is pinned or the pool has room for it.
type file struct {
	pool *Pool
	fs   vfs.FS
	path string

	unsynced atomic.Bool // written since the last sync
	unnamed  atomic.Bool // created since its directory was last synced
	backlog  backlog
	readers  *readership // of its log

	// Guarded by pool.mu.
	handle     vfs.File
	pins       int
	retired    bool
	prev, next *file
}

// pin returns the open file, which stays open until unpin.
func (f *file) pin() (vfs.File, error) {
	if f.pool.opts.ReadOnly {
		return f.pinWith(os.O_RDONLY)
	}
	return f.pinWith(os.O_RDWR)
}

func (f *file) pinWith(flag int) (vfs.File, error) {
	p := f.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.handle == nil && !f.retired {
		p.mu.Unlock()
		h, err := f.fs.OpenFile(f.path, flag)
		p.mu.Lock()
		if err != nil {
			return nil, err
		}
		if f.handle == nil && !f.retired {
			f.handle = h
			p.open++
		} else {
			_ = h.Close() // Another goroutine got there first.
		}
	}
	if f.retired {
		return nil, fault.New(fault.Closed, "%s is no longer in use", f.path)
	}
	if f.pins++; f.pins == 1 {
		f.unlink()
		p.pinned++
	}
	p.evict()
	return f.handle, nil
}

func (f *file) unpin() {
	p := f.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.pins--; f.pins > 0 {
		return
	}
	p.pinned--
	if f.retired {
		f.close()
		return
	}
	f.prev, f.next = p.idle.prev, &p.idle
	f.prev.next, f.next.prev = f, f
	p.evict()
}

func (p *Pool) evict() {
	for p.open > p.opts.OpenFilesMax && p.idle.next != &p.idle {
		p.idle.next.close()
	}
}

// CloseIdle closes the files that are not in use.
func (p *Pool) CloseIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.idle.next != &p.idle {
		p.idle.next.close()
	}
}

// crowded reports whether so many files are pinned that a reader should not keep another.
func (p *Pool) crowded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pinned >= p.opts.OpenFilesMax
}

func (f *file) unlink() {
	if f.next != nil {
		f.prev.next, f.next.prev = f.next, f.prev
		f.prev, f.next = nil, nil
	}
}

func (f *file) close() {
	f.unlink()
	_ = f.handle.Close() // What matters is reported by the next sync, through any handle.
	f.handle = nil
	f.pool.open--
}

// retire closes the file for good, as soon as it is not pinned.
func (f *file) retire() {
	f.pool.mu.Lock()
	defer f.pool.mu.Unlock()
	f.retired = true
	if f.handle != nil && f.pins == 0 {
		f.close()
	}
}

func (f *file) remove() error {
	f.retire()
	if err := f.fs.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// write puts bufs at pos. Writing at position zero creates the file.
func (f *file) write(pos int64, bufs ...[]byte) error {
	h, err := f.pinToWrite(pos == 0)
	if err != nil {
		return err
	}
	defer f.unpin()
	defer f.unsynced.Store(true)
	return f.failure("write", h.WriteVecAt(bufs, pos))
}

// pinToWrite is pin for a file that may have to be created.
func (f *file) pinToWrite(create bool) (vfs.File, error) {
	flag := os.O_RDWR
	if create {
		if err := f.fs.MkdirAll(filepath.Dir(f.path)); err != nil {
			return nil, f.failure("create the directory of", err)
		}
		flag |= os.O_CREATE
		defer f.unnamed.Store(true)
	}
	h, err := f.pinWith(flag)
	return h, f.failure("open", err)
}

// failure describes an error after which the same call may be made again.
func (f *file) failure(action string, err error) error {
	switch {
	case err == nil:
		return nil
	case vfs.IsNoSpace(err):
		return &ioError{fault.DiskFull, fmt.Errorf("%s %s: %w", action, f.path, err)}
	}
	return &ioError{fault.Storage, fmt.Errorf("%s %s: %w", action, f.path, err)}
}

// ioError gives an error of the file system a fault code.
type ioError struct {
	code fault.Code
	err  error
}

func (e *ioError) Error() string   { return e.err.Error() }
func (e *ioError) Unwrap() []error { return []error{e.code, e.err} }

// sync makes earlier writes durable. Its failure is never DiskFull, which would invite a retry.
func (f *file) sync() error {
	if !f.unsynced.Swap(false) {
		return nil
	}
	if err := f.syncBacklog(); err != nil {
		return &ioError{fault.Storage, fmt.Errorf("sync %s: %w", f.path, err)}
	}
	return nil
}

var (
	errMissing  = errors.New("the file is missing")
	errCutShort = errors.New("the file is cut short")
)

// ReadAt reads bytes that are known to have been written, so their absence is damage.
func (f *file) ReadAt(p []byte, pos int64) (int, error) {
	h, err := f.pin()
	if errors.Is(err, fs.ErrNotExist) {
		return 0, f.damaged(0, errMissing)
	} else if err != nil {
		return 0, f.failure("open", err)
	}
	defer f.unpin()
	n, err := h.ReadAt(p, pos)
	switch {
	case n == len(p):
		return n, nil
	case errors.Is(err, io.EOF):
		return n, f.damaged(pos+int64(n), errCutShort)
	}
	return n, f.failure("read", err)
}

// cutBack truncates the file to size. A shorter file is damaged. The cut needs no sync:
// if a crash undoes it, the next Restore cuts again.
func (f *file) cutBack(size int64) error { return f.cutBackTo(size, size) }

// cutBackTo is cutBack that spares the bytes up to keep, as far as the file has them.
func (f *file) cutBackTo(size, keep int64) error {
	info, err := f.fs.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return f.damaged(0, errMissing)
	case err != nil:
		return f.failure("examine", err)
	case info.Size() < size:
		return f.damaged(info.Size(), fmt.Errorf("%w: %d bytes were synced", errCutShort, size))
	case info.Size() <= keep:
		return nil
	}
	h, err := f.pin()
	if err != nil {
		return f.failure("open", err)
	}
	defer f.unpin()
	return f.failure("truncate", h.Truncate(keep))
}

func (f *file) damaged(pos int64, cause error) error {
	return &fault.CorruptionError{Path: f.path, Pos: pos, Err: cause}
}
