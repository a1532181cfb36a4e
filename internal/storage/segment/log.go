package segment

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// segmentBytesMax keeps positions within the 32 bits that the seek index has for them.
const segmentBytesMax = math.MaxInt32

// recentMarks is how many of the newest boundaries a log remembers, which is where
// readers that keep up start.
const recentMarks = 8

// Log is one partition's segments. Restore, Append, AppendAbort and Checkpoint are called one at
// a time, and so are Plan, Applying and Applied. All other methods may run concurrently with anything.
type Log struct {
	fs   vfs.FS
	dir  string
	pool *Pool

	// layout counts the changes after which a read under way must start again.
	layout atomic.Uint64
	// rewriteMu is held while a Rewrite changes its files, and while resets rises.
	rewriteMu sync.Mutex
	resets    uint64
	// indexMu is held while a transaction index is written or checked, or a seek index rebuilt.
	indexMu sync.Mutex
	// dirDurable is whether dir's own name is.
	dirDurable atomic.Bool
	readers    readership
	staging    sync.WaitGroup // counts the plans that have not been written

	mu          sync.Mutex
	segments    []*segment
	garbage     []*segment // out of the log, but perhaps listed by the last durable checkpoint
	end         int64
	size        int64
	generation  uint64
	note        []byte
	rollBytes   int64
	rollAge     time.Duration
	handed      *handover // the first of the active segment's unwritten batches, if they are on their way
	buffer      *buffer   // the rest of them
	gathered    int       // the size of the last write
	flushQueued bool
	recent      [recentMarks]Mark // of the active segment, in no order
	appends     uint
	header      [batch.HeaderSize]byte
	vector      [3][]byte
	err         error

	forecast  forecast
	staged    []*segment // whose files have held bytes, or may have some past their end; some are not in the log
	recovered []recoveredHold
}

// New returns an empty log in dir. It does no I/O, and makes dir when it first writes.
func New(fs vfs.FS, dir string, pool *Pool) *Log {
	return &Log{fs: fs, dir: dir, pool: pool, rollBytes: 1 << 30}
}

// SetLimits says when Append starts a new segment: when the batch would take the active
// one past segmentBytes, or its first batch is segmentAge old. An age of zero or less is no limit.
func (l *Log) SetLimits(segmentBytes int64, segmentAge time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rollBytes, l.rollAge = min(segmentBytes, segmentBytesMax), segmentAge
}

// Append adds a copy of b, stamped with a base offset and a leader epoch. base may leave a
// gap after the last batch. wallNanos is the time by which segments age. Readers see the
// batch at once, and it is durable after the next checkpoint.
func (l *Log) Append(b batch.Batch, base int64, epoch int32, wallNanos int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	if err := checkNext(b, base, l.end); err != nil {
		return fmt.Errorf("append to %s: %w", l.dir, err)
	}
	header, records := stamp(&l.header, b, base, epoch), b[batch.HeaderSize:]
	expected := l.forecast.nextPlacement(len(b))
	at, staged := l.place(l.tip(), base, int64(len(b)), wallNanos, func(s *segment, pos int64) bool {
		return expected.isAt(s, pos, base) && expected.header == l.header || s.hasRecovered(pos, header, records)
	})
	s, fresh := at.segment, at.pos == 0
	if fresh {
		if err := l.roll(); err != nil {
			return err
		}
	}
	if s == nil {
		s = l.startSegment(base)
	}

	var err error
	switch {
	case staged:
		err = l.adopt(s, header, expected)
	case l.reserve(len(b)):
		l.buffer.data = append(append(l.buffer.data, header...), records...)
	default:
		err = l.write(s, s.End.after(header), header, records)
	}
	if err != nil {
		if at.segment == nil {
			s.log.retire()
		}
		return err
	}

	if fresh {
		s.Active, s.FirstAppend = true, wallNanos
		l.segments = append(l.segments, s)
	}
	l.recent[l.appends%recentMarks] = s.End
	l.appends++
	s.add(header)
	s.LastAppend = wallNanos
	l.end = s.End.Offset
	l.size += int64(len(b))
	return nil
}

// checkNext is the last check before bytes are stored for good.
func checkNext(b batch.Batch, base, end int64) error {
	if len(b) < batch.HeaderSize || b.Size() != len(b) || b.Count() < 1 || b.LastOffsetDelta() < 0 {
		return fmt.Errorf("the batch for offset %d is empty or not whole", base)
	}
	if base < end {
		return fmt.Errorf("offset %d is below the end, %d", base, end)
	}
	return nil
}

func (l *Log) active() *segment {
	if n := len(l.segments); n > 0 && l.segments[n-1].Active {
		return l.segments[n-1]
	}
	return nil
}

// reserve makes room in the buffer for n more bytes, or reports that they are to be written now.
func (l *Log) reserve(n int) bool {
	size := len(l.buffer.bytes()) + n
	if size <= cap(l.buffer.bytes()) {
		return true
	}
	if n > bufferBytesMax/2 {
		return false
	}
	if !l.flushQueued {
		l.flushQueued = true
		l.pool.flushLater(l)
	}
	share := l.pool.share()
	if size > share {
		if n > share/2 || !l.handOver() {
			return false
		}
		size = share
	}
	// Room for a few such batches, or for as much as last time, spares growing through each size.
	grown := l.pool.growBuffer(l.buffer, min(max(size, 4*n, l.gathered), share))
	if grown != nil {
		l.buffer = grown
	}
	return grown != nil
}

// write empties the buffer, and then one more batch if given, into s, which then reaches end.
func (l *Log) write(s *segment, end Mark, header, records []byte) error {
	if err := l.finishHandover(); err != nil {
		return err
	}
	bufs := l.vector[:0]
	for _, part := range [...][]byte{l.buffer.bytes(), header, records} {
		if len(part) > 0 {
			bufs = append(bufs, part)
		}
	}
	err := s.log.write(s.written.Pos, bufs...)
	clear(l.vector[:])
	if err != nil {
		return err
	}
	l.pool.freeBuffer(l.buffer)
	l.buffer, l.gathered = nil, int(end.Pos-s.written.Pos)
	l.wrote(s, end)
	return nil
}

// wrote notes that s's file has its batches up to end.
func (l *Log) wrote(s *segment, end Mark) {
	l.pool.writes.Add(1)
	s.log.wrote(end.Pos)
	s.checked.wrote(s.written)
	s.written = end
}

func (l *Log) flush() error {
	if l.buffer == nil {
		return l.finishHandover()
	}
	s := l.active()
	return l.write(s, s.End, nil, nil)
}

// agedOut reports whether a segment begun at first is too old to take an append. So is one
// begun under a clock that was ahead, whose times would hold back the records after them.
func (l *Log) agedOut(first, now int64) bool {
	age := time.Duration(now - first)
	return l.rollAge > 0 && (age >= l.rollAge || age < -time.Hour)
}

// Roll seals the active segment, if there is one. The next append starts another.
func (l *Log) Roll() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	return l.roll()
}

func (l *Log) roll() error {
	s := l.active()
	if s == nil {
		return nil
	}
	if err := l.flush(); err != nil {
		return err
	}
	s.Active = false
	clear(l.recent[:])
	return nil
}

// DropBefore removes the segments that lie wholly below offset, the active one included,
// and returns their size. Their files go after the next durable checkpoint.
func (l *Log) DropBefore(offset int64) (bytes int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.find(offset)
	if l.err != nil || n == 0 {
		return 0, l.err
	}
	if n == len(l.segments) {
		// A checkpoint under way may list the buffered batches. If there is no room for
		// them the segment stays, and goes with a later call.
		if err := l.roll(); fault.CodeOf(err) == fault.DiskFull {
			n--
		} else if err != nil {
			return 0, err
		}
	}
	return l.replace(0, n), nil
}

// replace puts with in the place of segments [i, j), and returns the bytes saved.
func (l *Log) replace(i, j int, with ...*segment) (saved int64) {
	for _, s := range l.segments[i:j] {
		saved += s.End.Pos
	}
	for _, s := range with {
		saved -= s.End.Pos
	}
	l.garbage = append(l.garbage, l.segments[i:j]...)
	l.segments = slices.Replace(l.segments, i, j, with...)
	l.size -= saved
	l.layout.Add(1)
	return saved
}

// find returns the index of the first segment that has anything at or past offset.
func (l *Log) find(offset int64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].End.Offset > offset })
}

// NeedsCheckpoint reports whether dropped or replaced files are waiting for a checkpoint,
// or staged bytes that the last one failed to remove.
func (l *Log) NeedsCheckpoint() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hasLeftovers()
}

func (l *Log) hasLeftovers() bool {
	return len(l.garbage) > 0 || slices.ContainsFunc(l.staged, func(s *segment) bool { return s.untidy })
}

// End is one past the last batch ever appended.
func (l *Log) End() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Size is the bytes of all batches.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

// Segments describes the segments, oldest first.
func (l *Log) Segments() []Info { return l.AppendSegments([]Info{}) }

// AppendSegments is Segments for a caller that reuses a slice.
func (l *Log) AppendSegments(infos []Info) []Info {
	l.mu.Lock()
	defer l.mu.Unlock()
	infos = slices.Grow(infos, len(l.segments))
	for _, s := range l.segments {
		infos = append(infos, s.info())
	}
	return infos
}

// Droppable reports whether DropBefore, or a checkpoint, has files to free or a failure to report.
func (l *Log) Droppable(before int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err != nil || l.hasLeftovers() || l.find(before) > 0
}

// fail stops the log for good.
func (l *Log) fail(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = cmp.Or(l.err, err)
	return err
}

// Close drops what no checkpoint has covered and closes the files. Spans stay readable until released.
func (l *Log) Close() error {
	l.disownRewrites()
	l.mu.Lock()
	l.err = fault.New(fault.Closed, "the log in %s is closed", l.dir)
	l.mu.Unlock()
	l.staging.Wait() // The directory may be about to go.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reset()
	return nil
}

func (l *Log) reset() {
	l.dropHandover()
	for _, s := range slices.Concat(l.segments, l.garbage, l.staged) {
		for _, f := range s.files() {
			f.retire()
		}
	}
	l.pool.freeBuffer(l.buffer)
	l.segments, l.garbage, l.buffer, l.size = nil, nil, nil, 0
	l.staged, l.forecast = nil, forecast{}
	clear(l.recent[:])
	l.layout.Add(1)
}
