package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

const (
	fileSuffix     = ".wal"
	firstFileBytes = 256 << 10
	// A sync that grows a file costs twice one that does not. That matters for frames
	// below this size, so their files are filled with zeros first.
	smallFrameBytes = 32 << 10
	zeroChunkBytes  = 256 << 10
	// freeFilesKept is how many free files outlive Close.
	freeFilesKept = 2
)

var errDirSync = errors.New("sync the journal's directory")

var zeros = sync.OnceValue(func() []byte { return vfs.AlignedBuffer(zeroChunkBytes) })

// file is one use of a journal file.
type file struct {
	path       string
	tag        uint64 // a sequence number, then 32 random bits
	first, end Pos    // end is set once it is sealed
	sealed     bool
	used       int64 // bytes of frames
	omitted    int64 // bytes that staging has kept out of them
	limit      int64
	size       int64
	stale      int64 // bytes at the start that may hold records, of any use
	handle     vfs.File
}

func (f file) seq() uint64 { return f.tag >> 32 }

// weight is how much a restart reads for the file's records. It counts towards the file's limit and the journal's.
func (f file) weight() int64 { return f.used + f.omitted }

func newTag(seq uint64) uint64 {
	var salt [4]byte
	rand.Read(salt[:])
	return seq<<32 | uint64(le.Uint32(salt[:]))
}

func fileName(tag uint64) string { return fmt.Sprintf("%016x%s", tag, fileSuffix) }

func parseFileName(name string) (uint64, bool) {
	tag, err := strconv.ParseUint(strings.TrimSuffix(name, fileSuffix), 16, 64)
	return tag, err == nil && fileName(tag) == name
}

// pool takes files from free, to spare, to live, and back to free.
type pool struct {
	fs           vfs.FS
	dir          string
	flag         int
	fileBytesMax int64
	liveBytes    atomic.Int64
	cleanOnly    atomic.Bool // a scrub is under way, so no file may be reused as it is
	hurry        atomic.Bool // the writer waits for the spare
	background   sync.WaitGroup

	prepareMu  vfs.Mutex
	nextSeq    uint64
	dirSyncErr error

	mu        sync.Mutex
	live      []*file
	free      []*file
	spare     *file // named and open; changed under both locks
	asked     bool  // the current file has asked for a spare
	fileBytes int64 // the limit of the next file
}

func newPool(fsys vfs.FS, dir string, opts Options, found *findings) *pool {
	p := &pool{
		fs: fsys, dir: dir, flag: os.O_RDWR | os.O_CREATE,
		fileBytesMax: opts.FileBytesMax, fileBytes: min(firstFileBytes, opts.FileBytesMax),
		live: found.live, free: found.free, nextSeq: found.nextSeq,
	}
	if !opts.SyncNever {
		p.flag |= vfs.Direct
	}
	for _, f := range p.live {
		p.liveBytes.Add(f.weight())
	}
	return p
}

// take returns the next file to write, whose name is durable.
func (p *pool) take(first Pos) (*file, error) {
	p.hurry.Store(true)
	p.prepareMu.Lock()
	defer p.prepareMu.Unlock()
	p.hurry.Store(false)
	if err := p.prepare(); err != nil {
		return nil, err
	}
	f := p.spare
	if p.cleanOnly.Load() {
		if err := p.wipe(f); err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f.first = first
	p.live, p.spare, p.asked = append(p.live, f), nil, false
	p.fileBytes = max(p.fileBytes, min(f.size, p.fileBytesMax))
	f.limit = p.fileBytes
	return f, nil
}

// prepare makes sure of a spare. The caller holds prepareMu.
func (p *pool) prepare() error {
	if p.spare != nil || p.dirSyncErr != nil {
		return p.dirSyncErr
	}
	f := &file{tag: newTag(p.nextSeq)}
	f.path = filepath.Join(p.dir, fileName(f.tag))
	p.nextSeq++
	if old := p.popFree(func(*file) bool { return true }); old != nil {
		switch err := p.fs.Rename(old.path, f.path); {
		case err == nil:
			f.size, f.stale = old.size, old.stale
		case !errors.Is(err, os.ErrNotExist): // A free file that someone has deleted is no loss.
			p.pushFree(old)
			return err
		}
	}
	var err error
	if f.handle, err = p.fs.OpenFile(f.path, p.flag); err != nil {
		if f.size > 0 {
			p.pushFree(f)
		}
		return err
	}
	if err := p.fs.SyncDir(p.dir); err != nil {
		f.handle.Close()
		p.dirSyncErr = fmt.Errorf("%w: %w", errDirSync, err)
		return p.dirSyncErr
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = f
	return nil
}

// popFree removes the largest free file that matches.
func (p *pool) popFree(match func(*file) bool) *file {
	p.mu.Lock()
	defer p.mu.Unlock()
	slices.SortStableFunc(p.free, func(a, b *file) int { return int(b.size>>12 - a.size>>12) })
	i := slices.IndexFunc(p.free, match)
	if i < 0 {
		return nil
	}
	f := p.free[i]
	p.free = slices.Delete(p.free, i, i+1)
	return f
}

func (p *pool) pushFree(f *file) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, f)
}

// wrote counts a frame, and once the file is a quarter full has the next one prepared.
func (p *pool) wrote(f *file, n, omitted, frames int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.liveBytes.Add(n + omitted)
	f.used, f.omitted = f.used+n, f.omitted+omitted
	f.size, f.stale = max(f.size, f.used), max(f.stale, f.used)
	if p.asked || f.weight() < f.limit/4 {
		return
	}
	p.asked, p.fileBytes = true, min(4*p.fileBytes, p.fileBytesMax)
	if p.fileBytesMax <= firstFileBytes {
		return // Files this small are for tests, which want their steps in one order.
	}
	fill := int64(0)
	if p.flag&vfs.Direct != 0 && f.weight()/frames < smallFrameBytes {
		fill = p.fileBytes
	}
	p.background.Go(func() { p.prepareAhead(fill) })
}

// prepareAhead only saves time: take meets any error again.
func (p *pool) prepareAhead(fill int64) {
	p.prepareMu.Lock()
	defer p.prepareMu.Unlock()
	if p.prepare() != nil {
		return
	}
	f := p.spare
	for size := int64(roundUp(int(f.size))); size < fill && !p.hurry.Load(); size += zeroChunkBytes {
		if _, err := f.handle.WriteAt(zeros(), size); err != nil {
			return
		}
		p.mu.Lock()
		f.size = size + zeroChunkBytes
		p.mu.Unlock()
	}
}

func (p *pool) truncated(f *file) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f.size, f.stale = f.used, f.used
}

func (p *pool) sealed(f *file, end Pos) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f.end, f.sealed = end, true
}

func (p *pool) sealedFiles() (files []file) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.live {
		if f.sealed {
			files = append(files, *f)
		}
	}
	return files
}

// tagAt returns the tag of the live file that has the record before pos, or zero.
func (p *pool) tagAt(pos Pos) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range slices.Backward(p.live) {
		if f.first < pos {
			return f.tag
		}
	}
	return 0
}

func (p *pool) boundary(keepBytes int64) (pos Pos, ok bool) {
	left := p.liveBytes.Load()
	for _, f := range p.sealedFiles() {
		if left <= keepBytes {
			break
		}
		pos, left = f.end, left-f.weight()
	}
	return pos, left <= keepBytes
}

func (p *pool) lastEndingBy(pos Pos) (last file, ok bool) {
	for _, f := range p.sealedFiles() {
		if f.end <= pos {
			last, ok = f, true
		}
	}
	return last, ok
}

// release frees the live files up to and including seq.
func (p *pool) release(seq uint64) {
	p.mu.Lock()
	for len(p.live) > 0 && p.live[0].seq() <= seq {
		p.liveBytes.Add(-p.live[0].weight())
		p.live, p.free = p.live[1:], append(p.free, p.live[0])
	}
	p.mu.Unlock()
	// A file that one huge entry stretched would keep its space for ever.
	if f := p.popFree(func(f *file) bool { return f.size > 2*p.fileBytesMax+zeroChunkBytes }); f != nil {
		p.discard(f)
	}
}

func (p *pool) discard(f *file) {
	if p.fs.Remove(f.path) != nil {
		p.pushFree(f)
	}
}

// trim removes all but the keep smallest free files.
func (p *pool) trim(keep int) {
	p.mu.Lock()
	extra := len(p.free) - keep
	p.mu.Unlock()
	for range extra {
		if f := p.popFree(func(*file) bool { return true }); f != nil {
			p.discard(f)
		}
	}
}

// shed gives a full disk the space of the free files.
func (p *pool) shed() { p.trim(0) }

// wipe durably overwrites the records in a file that is not live.
func (p *pool) wipe(f *file) error {
	if f.stale == 0 {
		return nil
	}
	handle, err := p.fs.OpenFile(f.path, p.flag)
	if err != nil {
		return err
	}
	defer handle.Close()
	end := int64(roundUp(int(f.stale)))
	for off := int64(0); off < end; off += zeroChunkBytes {
		if _, err := handle.WriteAt(zeros()[:min(zeroChunkBytes, end-off)], off); err != nil {
			return err
		}
	}
	if err := handle.Sync(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f.stale = 0
	return nil
}

// scrub wipes the free files and the spare.
func (p *pool) scrub() error {
	for {
		f := p.popFree(func(f *file) bool { return f.stale > 0 })
		if f == nil {
			break
		}
		err := p.wipe(f)
		p.pushFree(f)
		if err != nil {
			return err
		}
	}
	p.prepareMu.Lock()
	defer p.prepareMu.Unlock()
	if p.spare == nil {
		return nil
	}
	return p.wipe(p.spare)
}

// all visits every file under the lock.
func (p *pool) all(visit func(*file)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range slices.Concat(p.live, p.free, []*file{p.spare}) {
		if f != nil {
			visit(f)
		}
	}
}

func (p *pool) dirty() (dirty bool) {
	p.all(func(f *file) { dirty = dirty || f.stale > 0 })
	return dirty
}

func (p *pool) close() {
	p.hurry.Store(true)
	p.background.Wait()
	p.prepareMu.Lock()
	defer p.prepareMu.Unlock()
	p.mu.Lock()
	if p.spare != nil {
		p.spare.handle.Close()
		p.free, p.spare = append(p.free, p.spare), nil
	}
	p.mu.Unlock()
	p.trim(freeFilesKept)
}
