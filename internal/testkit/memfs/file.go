package memfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

var errUnaligned = errors.New("direct I/O is not aligned")

// change is a write at off, or a truncation to off.
type change struct {
	off      int64
	data     []byte
	truncate bool
}

func (c change) applyTo(file []byte) []byte {
	end := int(c.off) + len(c.data)
	if end > len(file) {
		file = append(file, make([]byte, end-len(file))...)
	}
	if c.truncate {
		return file[:end]
	}
	copy(file[c.off:], c.data)
	return file
}

func (m *FS) change(n *node, c change) {
	before := len(n.data)
	n.data = c.applyTo(n.data)
	n.changes = append(n.changes, c)
	if n.links > 0 {
		m.used += int64(len(n.data) - before)
	}
}

type memFile struct {
	fs     *FS
	node   *node
	path   string
	flag   int
	closed bool
}

func (f *memFile) step(op Op, do func() error) error {
	return f.fs.step(op, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		if (op == OpWrite || op == OpTruncate) && f.flag&(os.O_WRONLY|os.O_RDWR) == 0 {
			return fs.ErrPermission
		}
		return do()
	})
}

func (f *memFile) checkRange(off int64, n int) error {
	if off < 0 {
		return fs.ErrInvalid
	}
	if f.flag&vfs.Direct != 0 && (off%vfs.BlockBytes != 0 || n%vfs.BlockBytes != 0) {
		return errUnaligned
	}
	return nil
}

func (f *memFile) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.step(OpRead, func() error {
		if err := f.checkRange(off, len(p)); err != nil {
			return err
		}
		n = copy(p, f.node.data[min(off, int64(len(f.node.data))):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memFile) WriteAt(p []byte, off int64) (int, error) { return f.write(bytes.Clone(p), off) }

func (f *memFile) WriteVecAt(bufs [][]byte, off int64) error {
	_, err := f.write(bytes.Join(bufs, nil), off)
	return err
}

// write keeps p.
func (f *memFile) write(p []byte, off int64) (n int, err error) {
	err = f.step(OpWrite, func() error {
		if err := f.checkRange(off, len(p)); err != nil {
			return err
		}
		room := int64(len(f.node.data)) + max(f.fs.limit-f.fs.used, 0) - off
		if n = int(max(min(int64(len(p)), room), 0)); n > 0 {
			f.fs.change(f.node, change{off: off, data: p[:n]})
		}
		if n < len(p) {
			return vfs.ErrNoSpace
		}
		return nil
	})
	return n, err
}

func (f *memFile) Size() (size int64, err error) {
	err = f.step(OpStat, func() error {
		size = int64(len(f.node.data))
		return nil
	})
	return size, err
}

func (f *memFile) Truncate(size int64) error {
	return f.step(OpTruncate, func() error {
		if size < 0 {
			return fs.ErrInvalid
		}
		f.fs.change(f.node, change{off: size, truncate: true})
		return nil
	})
}

// Sync behaves as Linux does after a failure: the changes stay readable, but no
// later Sync writes them.
func (f *memFile) Sync() error {
	err := f.step(OpSync, func() error {
		for _, c := range f.node.changes {
			f.node.synced = c.applyTo(f.node.synced)
		}
		f.node.changes = nil
		return nil
	})
	if err != nil {
		f.fs.mu.Lock()
		defer f.fs.mu.Unlock()
		if !f.fs.halted && !f.closed {
			f.node.changes = nil
		}
	}
	return err
}

func (f *memFile) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.closed {
		return vfs.PathError("close", f.path, fs.ErrClosed)
	}
	f.closed = true
	return nil
}

func (f *memFile) Writeback(off, n int64) error {
	return f.step(OpWriteback, func() error { return nil })
}

func (f *memFile) StartWriteback(off, n int64) {}

func (f *memFile) Uncache(off, n int64) {}
func (f *memFile) OS() *os.File         { return nil }
