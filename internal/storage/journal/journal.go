package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// DirName is the journal's directory within a data directory.
const DirName = shard.JournalDir

// writebackBytes is how much an unsynced journal writes before it asks the system to catch up.
const writebackBytes = 1 << 20

// scratchBytesMax is the largest buffer for encoding that is kept for a later write.
const scratchBytesMax = 16 << 20

// Options tune a journal.
type Options struct {
	// FileBytesMax is the size that files grow to. They start smaller.
	FileBytesMax int64
	// SyncNever makes Write return without syncing.
	SyncNever bool
}

// Journal is an open journal. All its methods may run concurrently.
type Journal struct {
	fs          vfs.FS
	syncNever   bool
	pool        *pool
	checkpoints *checkpointLog
	witness     *witness
	references  []Reference

	end, synced atomic.Uint64
	failure     atomic.Pointer[fault.Error]
	counters    counters

	writeMu   vfs.Mutex
	current   *file // nil until the next write
	marked    Pos   // the most that any frame says is synced
	frames    int64 // in current
	writeback int64 // how much of current the system has been asked to write out
	lastBytes int   // of the records in the last frame
	empty     Batch
	scratch   Batch // for encoding a batch that has lent or staged records
}

// Open recovers the journal of a data directory, or starts one. It drops a torn tail
// and makes the rest durable. On damage it returns a *fault.CorruptionError and changes nothing.
func Open(fsys vfs.FS, dataDir string, opts Options) (*Journal, error) {
	dir := filepath.Join(dataDir, DirName)
	if err := vfs.MkdirAllSynced(fsys, dir); err != nil {
		return nil, err
	}
	found, err := survey(fsys, dir)
	if err != nil {
		return nil, err
	}
	if err := found.settle(); err != nil {
		return nil, err
	}
	found.checkpoints.slackBytes = min(opts.FileBytesMax, 1<<20)
	if err := found.checkpoints.open(); err != nil {
		return nil, err
	}
	j := &Journal{fs: fsys, syncNever: opts.SyncNever, checkpoints: found.checkpoints, marked: found.marked, references: found.references}
	j.pool = newPool(fsys, dir, opts, found)
	j.witness = &witness{fs: fsys, dataDir: dataDir, known: progress{end: found.end, fileTag: j.pool.tagAt(found.end)}}
	j.checkpoints.witness = j.witness
	j.witness.noteCheckpoints(j.checkpoints)
	j.end.Store(uint64(found.end))
	j.synced.Store(uint64(found.end))
	return j, nil
}

// End returns the position of the next record to be written.
func (j *Journal) End() Pos { return Pos(j.end.Load()) }

// Synced returns the position before which every record is durable.
func (j *Journal) Synced() Pos { return Pos(j.synced.Load()) }

// LiveBytes returns how much a restart would read, staged bytes included.
func (j *Journal) LiveBytes() int64 { return j.pool.liveBytes.Load() }

// Err returns the failure that has stopped the journal, if one has.
func (j *Journal) Err() error {
	if err := j.failure.Load(); err != nil {
		return err
	}
	return nil
}

func (j *Journal) fail(err error) error {
	j.failure.CompareAndSwap(nil, fault.New(fault.Storage, "the journal takes no more writes until a restart: %v", err))
	return j.Err()
}

// Abandon stops the journal, for a caller that gives up on a batch. It returns Err.
func (j *Journal) Abandon(cause error) error { return j.fail(cause) }

// Write adds b's records to the stream, and syncs them unless SyncNever is set. If it
// fails while Err stays nil, as on a full disk, the same batch may be written again.
func (j *Journal) Write(b *Batch) error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	began := time.Now()
	if err := j.write(b); err != nil {
		return err
	}
	if !j.syncNever {
		if err := j.sync(); err != nil {
			return err
		}
	} else if n := j.current.used - j.writeback; n >= writebackBytes {
		j.current.handle.StartWriteback(j.writeback, n)
		j.writeback = j.current.used
	}
	j.counters.commit(j.lastBytes, time.Since(began))
	return nil
}

func (j *Journal) write(b *Batch) error {
	if err := j.Err(); err != nil {
		return err
	}
	defer j.scratch.Reset(scratchBytesMax)
	laid := b.encoded(&j.scratch)
	encoded := laid.buf
	buf, omitted := encoded, int64(max(frameHeaderBytes+b.Len()-len(encoded), 0))
	if !j.syncNever { // Whole blocks suit direct I/O, and never rewrite a synced sector.
		buf = buf[:roundUp(len(buf))]
		clear(buf[len(encoded):])
	}
	if err := j.makeRoom(int64(len(buf)) + omitted); err != nil {
		return err
	}
	file := j.current
	frame{tag: file.tag, pos: j.End(), synced: j.Synced(), pad: len(buf) - len(encoded), staged: len(b.staged) > 0}.putFields(encoded)
	if err := (frameWrite{buf, len(buf) - len(encoded), laid.copies, file.handle, file.used}).run(); err != nil {
		if vfs.IsNoSpace(err) {
			return j.takeBack(file, err)
		}
		return j.fail(err)
	}
	j.marked = j.Synced()
	j.end.Add(uint64(b.Len()))
	j.frames++
	j.pool.wrote(file, int64(len(buf)), omitted, j.frames)
	j.lastBytes = len(encoded) - frameHeaderBytes
	return nil
}

// takeBack durably removes what a write that found no room left behind. That may be a whole
// frame without its padding, whose batch may next be written to another file.
func (j *Journal) takeBack(file *file, cause error) error {
	err := file.handle.Truncate(file.used)
	if err == nil {
		err = file.handle.Sync()
	}
	if err != nil {
		return j.fail(errors.Join(cause, err))
	}
	j.pool.truncated(file)
	j.pool.shed()
	return noRoom(cause)
}

func (j *Journal) makeRoom(n int64) (err error) {
	if j.current != nil && j.current.used > 0 && j.current.weight()+n > j.current.limit {
		if err := j.seal(); err != nil {
			return err
		}
	}
	if j.current == nil {
		j.frames, j.writeback = 0, 0
		if j.current, err = j.pool.take(j.End()); errors.Is(err, errDirSync) {
			return j.fail(err)
		}
	}
	if vfs.IsNoSpace(err) {
		return noRoom(err)
	}
	return err
}

func noRoom(err error) error {
	return fault.New(fault.DiskFull, "the journal has no room, so free some disk space: %v", err)
}

// Sync makes every record written so far durable.
func (j *Journal) Sync() error {
	if j.Synced() == j.End() {
		return nil
	}
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.sync()
}

func (j *Journal) sync() error {
	if err := j.Err(); err != nil || j.Synced() == j.End() {
		return err
	}
	if err := j.current.handle.Sync(); err != nil {
		return j.fail(err)
	}
	// Telling the witness of each file's first records at once lets no file go missing unnoticed.
	if before := Pos(j.synced.Swap(j.end.Load())); before == j.current.first {
		j.witness.noteStream(j.End(), j.current.tag)
	}
	return nil
}

// Mark syncs, and then records that it has, if no frame says so yet. Call it when
// the journal is idle: until then, damage to the last write looks like a torn tail.
func (j *Journal) Mark() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err := j.sync(); err != nil || j.marked == j.End() {
		return err
	}
	return j.write(&j.empty)
}

// Seal syncs and ends the current file, so that it can be replayed and released.
func (j *Journal) Seal() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.seal()
}

func (j *Journal) seal() error {
	if err := j.sync(); err != nil || j.current == nil {
		return err
	}
	file := j.current
	j.current = nil
	j.pool.sealed(file, j.End())
	return file.handle.Close()
}

// Replay visits each frame of the sealed files that has records in [from, to), with the
// position of its first record. The records are valid until visit returns. It must not
// run beside Release.
func (j *Journal) Replay(from, to Pos, visit func(pos Pos, records []byte) error) error {
	for _, file := range j.pool.sealedFiles() {
		if file.end <= from || file.first >= to {
			continue
		}
		if err := file.replay(j.fs, from, to, visit); err != nil {
			return err
		}
	}
	return nil
}

func (file file) replay(fsys vfs.FS, from, to Pos, visit func(Pos, []byte) error) error {
	return withReader(fsys, file.path, file.tag, func(r *reader) error {
		pos := file.first
		off, err := r.each(0, func(_ int64, f frame) error {
			if pos = f.end(); pos <= from || f.pos >= to || len(f.payload) == 0 {
				return nil
			}
			return visit(f.pos, f.payload)
		})
		if err == nil && pos != file.end {
			return damaged(file.path, off, errUnreadable)
		}
		return err
	})
}

// Boundary returns the earliest end of a sealed file after which at most keepBytes are
// live. If the current file is larger than that, it seals it.
func (j *Journal) Boundary(keepBytes int64) (Pos, error) {
	pos, ok := j.pool.boundary(keepBytes)
	if ok {
		return pos, nil
	}
	err := j.Seal()
	pos, _ = j.pool.boundary(keepBytes)
	return pos, err
}

// Save durably changes the checkpoints, after syncing the records that they cover. A crash
// may keep the first few changes. If it fails while Err stays nil, nothing has changed.
func (j *Journal) Save(changes ...Change) error {
	if err := j.Err(); err != nil || len(changes) == 0 {
		return err
	}
	if err := j.Sync(); err != nil {
		return err
	}
	for _, c := range changes {
		if c.From > j.Synced() {
			return fmt.Errorf("the checkpoint of shard %d covers position %d, and the journal ends at %d", c.Shard, c.From, j.Synced())
		}
	}
	fatal, err := j.checkpoints.save(changes)
	if fatal {
		return j.fail(err)
	}
	return err
}

// Shards returns the shards that have a checkpoint, in order.
func (j *Journal) Shards() []uint64 { return j.checkpoints.shards() }

// Load returns a shard's checkpoint.
func (j *Journal) Load(shard uint64) (Checkpoint, error) { return j.checkpoints.load(shard) }

// Release frees the sealed files that end at or before pos.
func (j *Journal) Release(pos Pos) error {
	last, ok := j.pool.lastEndingBy(pos)
	if !ok {
		return nil
	}
	start := Change{Action: actionStart, Checkpoint: Checkpoint{Shard: last.seq() + 1, From: last.end}}
	if err := j.Save(start); err != nil {
		return err
	}
	j.writeMu.Lock()
	j.marked = max(j.marked, last.end)
	j.writeMu.Unlock()
	j.pool.release(last.seq())
	return nil
}

// Scrub seals the current file and calls release, which should checkpoint and Release
// everything before the position it is given. It then overwrites what was released.
func (j *Journal) Scrub(release func(Pos) error) error {
	j.pool.cleanOnly.Store(true)
	defer j.pool.cleanOnly.Store(false)
	// Cleaning first spares the writer from waiting for its next file to be overwritten.
	if err := j.pool.scrub(); err != nil {
		return err
	}
	j.writeMu.Lock()
	err := j.seal()
	end := j.End()
	j.writeMu.Unlock()
	if err != nil {
		return err
	}
	released := release(end)
	if fatal, err := j.checkpoints.dropOldTails(); fatal {
		return j.fail(err)
	} else if err != nil {
		return err
	}
	return errors.Join(released, j.pool.scrub())
}

// Dirty reports whether the journal's files may hold any record.
func (j *Journal) Dirty() bool { return j.pool.dirty() || j.checkpoints.holdsTails() }

// Close syncs and closes the journal, and gives back most of its free space.
func (j *Journal) Close() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	err := j.seal()
	if j.current != nil {
		j.current.handle.Close()
		j.current = nil
	}
	if j.failure.CompareAndSwap(nil, fault.New(fault.Closed, "the journal is closed")) {
		j.witness.noteStream(j.Synced(), j.pool.tagAt(j.Synced()))
		_ = j.witness.sync(0) // The journal is whole without it.
	}
	j.pool.close()
	defer j.witness.close()
	return errors.Join(err, j.checkpoints.close())
}
