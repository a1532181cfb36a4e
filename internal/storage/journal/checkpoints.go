package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

const checkpointsName = "checkpoints"

// checkpointLog is one append-only file of changes, rewritten when most of it is dead.
// A frame's position is its offset.
type checkpointLog struct {
	fs         vfs.FS
	path       string
	exists     bool
	slackBytes int64
	witness    *witness     // nil unless the journal is open
	fileBytes  atomic.Int64 // end, for readers that must not wait for a sync

	mu vfs.Mutex
	catalog
	file   vfs.File
	tag    uint64
	end    int64
	marked int64
	failed error
}

func newCheckpointLog(fsys vfs.FS, dir string) *checkpointLog {
	return &checkpointLog{fs: fsys, path: filepath.Join(dir, checkpointsName), catalog: catalog{frames: map[uint64][]extent{}}}
}

// readCheckpointLog checks and indexes the file, and leaves it closed.
func readCheckpointLog(fsys vfs.FS, dir string) (*checkpointLog, error) {
	l := newCheckpointLog(fsys, dir)
	err := withReader(fsys, l.path, 0, l.read)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	l.exists = true
	return l, err
}

func (l *checkpointLog) read(r *reader) error {
	if r.size >= frameHeaderBytes {
		header, err := r.bytes(0, frameHeaderBytes)
		if err != nil {
			return err
		}
		r.tag = le.Uint64(header[tagOffset:])
	}
	end, err := r.each(0, func(off int64, f frame) error {
		if f.pos != Pos(off) || f.synced > f.pos || f.pad != 0 {
			return damaged(l.path, off, errMisplaced)
		}
		l.marked = max(l.marked, int64(f.synced))
		if len(f.payload) == 0 {
			return nil
		}
		change, err := decodeChange(f.payload)
		if err != nil {
			return damaged(l.path, off, err)
		}
		l.note(change, off)
		return nil
	})
	if err != nil {
		return err
	}
	l.tag, l.end = r.tag, end
	l.fileBytes.Store(end)
	// The file gets its name only once its first frames are synced.
	vouched, err := r.showsSyncedPast(end, Pos(end))
	if vouched || end == 0 {
		return damaged(l.path, end, errUnreadable)
	}
	return err
}

// open readies the log for writing, and makes all that was read durable.
func (l *checkpointLog) open() error {
	if !l.exists {
		_, err := l.rewrite()
		return err
	}
	r, err := openReader(l.fs, l.path, os.O_RDWR, l.tag)
	if err != nil {
		return err
	}
	l.file = r.file
	if r.size > l.end {
		r.size, err = l.end, l.file.Truncate(l.end)
	}
	if err == nil {
		err = r.rewrite(l.marked, l.end)
	}
	if err == nil { // The last process may have died just after a rewrite's rename.
		err = l.fs.SyncDir(filepath.Dir(l.path))
	}
	if err != nil {
		return errors.Join(err, l.close())
	}
	if l.end > l.marked+frameHeaderBytes {
		l.mark()
	}
	return nil
}

// appendFrame adds the frame that will lie at off. A nil change makes a mark.
func appendFrame(dst []byte, tag uint64, off, synced int64, change *Change) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, frameHeaderBytes)...)
	if change != nil {
		dst = change.appendTo(dst)
	}
	frame{tag: tag, pos: Pos(off), synced: Pos(synced)}.putHeader(dst[start:])
	return dst
}

// mark vouches for the file so far. If it fails, the next save does that instead.
func (l *checkpointLog) mark() {
	if _, err := l.file.WriteAt(appendFrame(nil, l.tag, l.end, l.end, nil), l.end); err == nil {
		l.marked = l.end
		l.end += frameHeaderBytes
	}
	l.fileBytes.Store(l.end)
}

// save reports as fatal a failure that leaves the file's contents unknown.
func (l *checkpointLog) save(changes []Change) (fatal bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil {
		return true, l.failed
	}
	var buf []byte
	for i, c := range changes {
		if c.size() > PayloadBytesMax {
			return false, fault.New(fault.LimitReached, "the checkpoint of shard %d has %d bytes, and the most is %d", c.Shard, c.size(), PayloadBytesMax)
		}
		buf = appendFrame(buf, l.tag, l.end+int64(len(buf)), l.marked, &changes[i])
	}
	_, refused := l.file.WriteAt(buf, l.end)
	if refused != nil { // Whole frames of the failed write must not come back.
		l.failed = l.file.Truncate(l.end)
	}
	if l.failed == nil {
		l.failed = l.file.Sync()
	}
	switch {
	case l.failed != nil:
		return true, l.failed
	case vfs.IsNoSpace(refused):
		return false, fault.New(fault.DiskFull, "no room for a checkpoint: %v", refused)
	case refused != nil:
		return false, refused
	}
	for _, c := range changes {
		l.note(c, l.end)
		l.end += c.size()
	}
	l.mark()
	l.tellWitness()
	if l.end > 2*l.liveBytes+l.slackBytes {
		if fatal, err := l.rewrite(); fatal {
			return true, err
		}
	}
	return false, nil
}

// rewrite replaces the file with one that has only the live frames.
func (l *checkpointLog) rewrite() (fatal bool, err error) {
	temp := l.path + vfs.TempSuffix
	file, err := vfs.Create(l.fs, temp)
	if err != nil {
		return false, err
	}
	tag := newTag(l.tag>>32 + 1)
	fresh, end, err := l.copyLive(file, tag)
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = l.fs.Rename(temp, l.path)
	}
	if err != nil {
		return false, errors.Join(err, file.Close(), l.fs.Remove(temp))
	}
	if l.file != nil {
		l.file.Close()
	}
	l.file, l.tag, l.catalog, l.end, l.marked = file, tag, fresh, end, end-frameHeaderBytes
	l.fileBytes.Store(end)
	if l.failed = l.fs.SyncDir(filepath.Dir(l.path)); l.failed == nil {
		l.tellWitness()
	}
	return l.failed != nil, l.failed
}

func (l *checkpointLog) tellWitness() {
	if l.witness != nil {
		l.witness.noteCheckpoints(l)
	}
}

func (l *checkpointLog) copyLive(to vfs.File, tag uint64) (fresh catalog, end int64, err error) {
	fresh = catalog{frames: map[uint64][]extent{}}
	var buf []byte
	add := func(c *Change) error {
		start := len(buf)
		buf = appendFrame(buf, tag, end, end, c)
		if c != nil {
			fresh.note(*c, end)
		}
		if end += int64(len(buf) - start); c != nil && len(buf) < windowBytes {
			return nil
		}
		_, err := to.WriteAt(buf, end-int64(len(buf)))
		buf = buf[:0]
		return err
	}
	err = add(&Change{actionStart, l.start})
	for _, shard := range slices.Sorted(maps.Keys(l.frames)) {
		if err == nil {
			err = l.eachChange(shard, add)
		}
	}
	if err == nil {
		err = add(nil)
	}
	return fresh, end, err
}

func (l *checkpointLog) eachChange(shard uint64, visit func(*Change) error) error {
	for _, e := range l.frames[shard] {
		r := reader{file: l.file, path: l.path, size: e.off + e.size, tag: l.tag}
		f, err := r.frameAt(e.off)
		if errors.Is(err, errNoFrame) {
			return damaged(l.path, e.off, errUnreadable)
		} else if err != nil {
			return err
		}
		change, err := decodeChange(f.payload)
		if err == nil {
			err = visit(&change)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *checkpointLog) load(shard uint64) (c Checkpoint, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frames[shard] == nil {
		return c, fmt.Errorf("shard %d has no checkpoint", shard)
	}
	err = l.eachChange(shard, func(change *Change) error {
		if change.Action == Put {
			c = change.Checkpoint
		} else {
			c.From, c.Tail = change.From, append(c.Tail, change.Tail...)
		}
		return nil
	})
	return c, err
}

func (l *checkpointLog) shards() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.frames))
}

func (l *checkpointLog) holdsTails() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tails
}

func (l *checkpointLog) dropOldTails() (fatal bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil || !l.tails {
		return l.failed != nil, l.failed
	}
	return l.rewrite()
}

func (l *checkpointLog) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failed = fs.ErrClosed
	return l.file.Close()
}
