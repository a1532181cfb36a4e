package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// WitnessName is the file, in a data directory, that says how far the journal has been synced.
// Nothing in the journal can vouch for its own end, so this lies outside its directory.
const WitnessName = "synced"

// witnessSyncEvery keeps the witness's syncs from competing with the journal's.
const witnessSyncEvery = time.Second

// progress is how much of a journal is durable.
type progress struct {
	end     Pos
	fileTag uint64 // of the file that end lies in, or zero
	// The checkpoint log's tag, whose sequence number counts its rewrites, and its length.
	checkpointsTag uint64
	checkpointsEnd int64
}

func (p progress) encode() []byte {
	buf := le.AppendUint64(make([]byte, frameHeaderBytes), p.fileTag)
	buf = le.AppendUint64(buf, p.checkpointsTag)
	frame{pos: p.end, synced: Pos(p.checkpointsEnd)}.putHeader(buf)
	return buf
}

// readWitness returns zero if the file is missing or torn, as a power cut may leave it.
func readWitness(fsys vfs.FS, dataDir string) (p progress, err error) {
	err = withReader(fsys, filepath.Join(dataDir, WitnessName), 0, func(r *reader) error {
		f, err := r.frameAt(0)
		if err == nil && len(f.payload) == 16 {
			p = progress{f.pos, le.Uint64(f.payload), le.Uint64(f.payload[8:]), int64(f.synced)}
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoFrame) {
		err = nil
	}
	return p, err
}

// checkCheckpoints reports a checkpoint log that holds less than it once did.
func (p progress) checkCheckpoints(l *checkpointLog) error {
	switch rewrites := l.tag >> 32; {
	case !l.exists && p != progress{}:
		return damaged(l.path, 0, errMissing)
	case l.tag == p.checkpointsTag && l.end < p.checkpointsEnd:
		return damaged(l.path, l.end, fmt.Errorf("%d bytes were synced, so the file was cut short or replaced with an older copy", p.checkpointsEnd))
	case rewrites > 0 && rewrites < p.checkpointsTag>>32: // A release that keeps no witness writes zero.
		return damaged(l.path, 0, errors.New("the file was replaced with an older copy"))
	}
	return nil
}

// checkEnd reports a stream that ends before it once did.
func (s *findings) checkEnd() error {
	p, dir := s.witnessed, filepath.Dir(s.checkpoints.path)
	if p.end <= s.end {
		return nil
	}
	path, off, how := dir, int64(0), "a file was deleted, cut short or replaced with an older copy"
	if p.fileTag != 0 {
		path, how = filepath.Join(dir, fileName(p.fileTag)), errMissing.Error()
	}
	for _, f := range slices.Concat(s.free, s.live) {
		if f.tag == p.fileTag {
			off, how = f.used, "the file was cut short, overwritten or replaced with an older copy"
		}
	}
	return damaged(path, off, fmt.Errorf("%s, so acknowledged writes are lost: the journal ends at position %d, and was synced up to %d", how, s.end, p.end))
}

// witness keeps that file. It is only ever told of what is durable already, so whichever
// of its writes a crash leaves is true, and no commit has to wait for it to be synced.
type witness struct {
	fs      vfs.FS
	dataDir string

	mu            vfs.Mutex
	file          vfs.File // nil until it has been opened
	known, stored progress

	syncMu   vfs.Mutex
	durable  progress
	syncedAt time.Time
}

// noteStream records that the stream is durable up to end. A failure is left for sync to meet.
func (w *witness) noteStream(end Pos, fileTag uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if end > w.known.end {
		w.known.end, w.known.fileTag = end, fileTag
	}
	_ = w.store()
}

// noteCheckpoints is noteStream for the checkpoint log, whose lock the caller holds.
func (w *witness) noteCheckpoints(l *checkpointLog) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.known.checkpointsTag, w.known.checkpointsEnd = l.tag, l.marked
	_ = w.store()
}

func (w *witness) store() (err error) {
	if w.known == w.stored {
		return nil
	}
	if w.file == nil {
		file, err := w.fs.OpenFile(filepath.Join(w.dataDir, WitnessName), os.O_RDWR|os.O_CREATE)
		if err != nil {
			return err
		}
		w.file = file
	}
	if _, err = w.file.WriteAt(w.known.encode(), 0); err == nil {
		w.stored = w.known
	}
	return err
}

// sync makes the file durable, unless it was synced less than gap ago.
func (w *witness) sync(gap time.Duration) error {
	w.syncMu.Lock()
	defer w.syncMu.Unlock()
	w.mu.Lock()
	err := w.store()
	file, stored := w.file, w.stored
	w.mu.Unlock()
	if err != nil || stored == w.durable || time.Since(w.syncedAt) < gap {
		return err
	}
	w.syncedAt = time.Now()
	if err = file.Sync(); err == nil && w.durable == (progress{}) {
		err = w.fs.SyncDir(w.dataDir)
	}
	if err == nil {
		w.durable = stored
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stored = progress{} // The next sync is of a new write, and not a retry of this one.
	return err
}

func (w *witness) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil {
		_ = w.file.Close()
	}
}

// Witness records outside the journal how far it is synced, so that a restart notices if
// its end is lost. Call it several times a second. A failure does not stop the journal.
func (j *Journal) Witness() error {
	if j.Err() != nil {
		return nil
	}
	end := j.Synced()
	j.witness.noteStream(end, j.pool.tagAt(end))
	return j.witness.sync(witnessSyncEvery)
}
