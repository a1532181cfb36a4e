package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// ReserveFile is the name of the reserve in a data directory. Its contents mean nothing.
const ReserveFile = "reserve"

// drawBytes is how much is given up at a time: little, since whatever filled the disk may take it too.
const drawBytes = 32 << 10

// reserve is space on the disk that nothing else can take.
type reserve struct {
	fs     vfs.FS
	dir    string
	onDraw func()
	drawn  atomic.Bool

	mu         sync.Mutex
	size, peak int64
}

func openReserve(fsys vfs.FS, dir string, onDraw func()) *reserve {
	r := &reserve{fs: fsys, dir: dir, onDraw: onDraw}
	if info, err := fsys.Stat(filepath.Join(dir, ReserveFile)); err == nil {
		r.size, r.peak = info.Size(), info.Size()
	}
	return r
}

func (r *reserve) bytes() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size
}

// grow brings the file towards wanted bytes, or back to its largest size, and returns how
// much that took, which is no more than room.
func (r *reserve) grow(wanted, room int64) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.size
	if n := min(max(wanted, r.peak)-r.size, room); n > 0 {
		r.resize(r.size + n)
	}
	r.peak = max(r.peak, r.size)
	return r.size - before
}

// draw frees some of the file for a write of need bytes, and reports whether it could.
func (r *reserve) draw(path string, need int) bool {
	r.drawn.Store(true)
	r.onDraw()
	r.mu.Lock()
	defer r.mu.Unlock()
	before, floor := r.size, int64(0)
	if strings.HasSuffix(path, ".wal") {
		floor = r.peak / 2
	}
	if r.size > floor {
		r.resize(max(floor, r.size-max(int64(need)/4, drawBytes)))
	}
	return r.size < before
}

// resize does what it can. The reserve only helps, so its failure is nobody's error.
func (r *reserve) resize(size int64) {
	f, err := r.fs.OpenFile(filepath.Join(r.dir, ReserveFile), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return
	}
	defer f.Close()
	if size < r.size {
		_ = f.Truncate(size)
	} else if !allocate(f, r.size, size-r.size) {
		zeros := make([]byte, min(size-r.size, 1<<20))
		for at := r.size; at < size && err == nil; at += int64(len(zeros)) {
			_, err = f.WriteAt(zeros[:min(int64(len(zeros)), size-at)], at)
		}
	}
	if size, err := f.Size(); err == nil {
		r.size = size
	}
}

// withRetries repeats a step for as long as it finds no room and the reserve can make some.
func (r *reserve) withRetries(path string, need int, err error, again func() error) error {
	for vfs.IsNoSpace(err) && r.serves(path) && r.draw(path, need) {
		err = again()
	}
	return err
}

func (r *reserve) serves(path string) bool {
	rel, err := filepath.Rel(r.dir, path)
	top, _, _ := strings.Cut(filepath.ToSlash(rel), "/")
	return err == nil && slices.Contains(dataDirs, top)
}

// reservedFS draws on the reserve for each step that can need space.
type reservedFS struct {
	vfs.FS
	reserve *reserve
}

func (f reservedFS) step(path string, do func() error) error {
	return f.reserve.withRetries(path, 0, do(), do)
}

func (f reservedFS) OpenFile(path string, flag int) (file vfs.File, err error) {
	err = f.step(path, func() (err error) {
		file, err = f.FS.OpenFile(path, flag)
		return err
	})
	if err != nil || flag&(os.O_RDWR|os.O_WRONLY) == 0 {
		return file, err
	}
	return &reservedFile{file, path, f.reserve}, nil
}

func (f reservedFS) MkdirAll(path string) error {
	return f.step(path, func() error { return f.FS.MkdirAll(path) })
}

func (f reservedFS) Rename(from, to string) error {
	return f.step(to, func() error { return f.FS.Rename(from, to) })
}

// reservedFile repeats writes, which name their position. It never repeats a sync.
type reservedFile struct {
	vfs.File
	path    string
	reserve *reserve
}

func (f *reservedFile) WriteAt(p []byte, off int64) (n int, err error) {
	if n, err = f.File.WriteAt(p, off); err == nil {
		return n, nil
	}
	err = f.reserve.withRetries(f.path, len(p), err, func() (err error) {
		n, err = f.File.WriteAt(p, off)
		return err
	})
	return n, err
}

func (f *reservedFile) WriteVecAt(bufs [][]byte, off int64) error {
	err := f.File.WriteVecAt(bufs, off)
	if err == nil {
		return nil
	}
	need := 0
	for _, buf := range bufs {
		need += len(buf)
	}
	return f.reserve.withRetries(f.path, need, err, func() error { return f.File.WriteVecAt(bufs, off) })
}
