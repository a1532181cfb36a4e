package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	// LimitBytesMin is the least that a limit may be.
	LimitBytesMin = 4 << 20

	// The default reserve is a share of the capacity, within bounds.
	reserveShare    = 32
	reserveBytesMin = 256 << 10
	reserveBytesMax = 128 << 20
	// The reserve file starts small and grows with what is appended, so that a store that
	// holds little takes little. A disk with plenty free needs none.
	reserveFileBytesFirst = 1 << 20
	plentyBytes           = 512 << 30

	// journalShare of the capacity is the most that the journal may take.
	journalShare = 8
	// An append is written twice, to the journal and to a segment.
	writeFactor = 2
	// Measuring takes no more than this share of the time, however many files there are.
	measuringShare = 50
	// calmAfter is how long nothing must be refused before the log says that there is room.
	calmAfter = 10 * time.Second
)

// dataDirs hold what the node has acknowledged. Only they count against the limit, and only
// they may draw on the reserve file: a snapshot or backup that finds no room can fail.
var dataDirs = []string{journal.DirName, "topics", "ids"}

// Options describe a data directory and its bounds.
type Options struct {
	FS  vfs.FS
	Dir string
	// LimitBytes bounds the directory. Zero is no bound.
	LimitBytes int64
	// Settings gives disk.reserve.bytes, and the sizes that Fit lowers.
	Settings settings.Broker
	// Buffered returns how many bytes wait in memory for their files. It is not called before Admit or Check.
	Buffered func() int64
	Log      *slog.Logger
}

// Guard decides whether there is room for an append. Its methods may run concurrently.
type Guard struct {
	opts         Options
	reserveBytes int64
	reserve      *reserve

	budget    atomic.Int64 // what may be admitted before measuring again
	pending   atomic.Int64 // admitted, and not yet queued
	admitted  atomic.Int64
	graceUsed atomic.Int64 // by completions, since there was last room

	mu          sync.Mutex
	stats       Stats
	roomBytes   int64     // as last measured, less what was pending
	byLimit     bool      // the limit left less room than the disk did
	restUntil   time.Time // when measuring is cheap again
	refused     time.Time
	refusedCost int64 // of the last refusal, until there is room for that
	announced   bool  // the log says that appends are refused
}

// Stats describe the disk as it was last measured.
type Stats struct {
	TotalBytes, FreeBytes int64 // of the file system; zero if it cannot tell
	// UsedBytes is what counts against LimitBytes. It is measured only if there is a limit.
	UsedBytes, LimitBytes int64
	ReserveBytes          int64 // the free space below which appends are refused
	ReserveFileBytes      int64
	RoomBytes             int64 // what may still be stored; it can be negative
	Full                  bool
	Refusals              int64
}

// NewGuard returns the guard of a directory that exists and is locked. It writes nothing yet.
func NewGuard(opts Options) (*Guard, error) {
	if opts.LimitBytes != 0 && opts.LimitBytes < LimitBytesMin {
		return nil, fault.New(fault.InvalidSetting, "the disk limit is %d bytes, and must be at least %s", opts.LimitBytes, settings.FormatSize(LimitBytesMin))
	}
	capacity := int64(math.MaxInt64)
	space, err := opts.FS.Space(opts.Dir)
	if err == nil && space.TotalBytes > 0 {
		capacity = space.TotalBytes
	}
	if opts.LimitBytes > 0 {
		capacity = min(capacity, opts.LimitBytes)
	}
	if why := unfit[space.Kind]; why != "" {
		opts.Log.Warn("the data directory is on a file system that "+why, "dir", opts.Dir, "type", space.Kind)
	}

	usual := min(max(capacity/reserveShare, reserveBytesMin), reserveBytesMax)
	s := &opts.Settings
	s.JournalBytesMax = min(s.JournalBytesMax, capacity/journalShare)
	if usual < reserveBytesMax { // What waits in memory must fit in the reserve.
		s.SegmentBufferBytes, s.IDMemoryBytes = min(s.SegmentBufferBytes, usual/4), min(s.IDMemoryBytes, usual/2)
	}
	g := &Guard{opts: opts, reserveBytes: s.DiskReserveBytes}
	if g.reserveBytes < 0 {
		g.reserveBytes = usual
	}
	g.reserve = openReserve(opts.FS, opts.Dir, func() { g.budget.Store(0) })
	return g, nil
}

const (
	inMemory = "keeps it in memory, so a reboot or power cut loses everything"
	remote   = "is reached over a network, where locks and syncs may not keep their promises; use a local or block device"
)

var unfit = map[string]string{"tmpfs": inMemory, "ramfs": inMemory, "nfs": remote, "cifs": remote, "smbfs": remote}

// Fit returns the settings with the journal and the write buffers made small enough for the disk.
func (g *Guard) Fit() settings.Broker { return g.opts.Settings }

// FS returns the file system to use for the directory: one whose writes draw on the reserve file.
func (g *Guard) FS() vfs.FS { return reservedFS{g.opts.FS, g.reserve} }

// Admit returns fault.DiskFull if there is no room to append so many bytes. Otherwise the
// caller calls Queued once it has proposed them, or has given up.
func (g *Guard) Admit(bytes int) error {
	cost := int64(bytes) * writeFactor
	if g.budget.Add(-cost) < 0 {
		return g.admitSlowly(bytes, cost)
	}
	g.count(bytes)
	return nil
}

func (g *Guard) count(bytes int) {
	g.pending.Add(int64(bytes))
	g.admitted.Add(int64(bytes))
}

// AdmitCompletion is Admit for a write that completes work begun while there was room.
// A full disk still takes such writes, up to a quarter of the reserve.
func (g *Guard) AdmitCompletion(bytes int) error {
	err := g.Admit(bytes)
	if err != nil && g.graceUsed.Add(int64(bytes)) <= g.reserveBytes/4 {
		g.pending.Add(int64(bytes))
		return nil
	}
	return err
}

// Queued follows a successful Admit.
func (g *Guard) Queued(bytes int) { g.pending.Add(-int64(bytes)) }

func (g *Guard) admitSlowly(bytes int, cost int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	// Only a refusal may rest on an old measurement.
	if cost <= g.roomBytes || time.Now().After(g.restUntil) {
		g.measure()
	}
	if cost <= g.roomBytes {
		g.budget.Add(-cost)
		g.count(bytes) // Under the lock, or everyone who waits for it would be given the same room.
		return nil
	}
	g.budget.Store(0)
	g.stats.Refusals++
	// One write far larger than the reserve does not make the disk full for the rest.
	g.refused, g.refusedCost = time.Now(), max(1, min(cost, 2*g.reserveBytes))
	err := g.refusal(cost)
	if !g.announced {
		g.announced = true
		g.opts.Log.Warn("appends are refused", "error", err)
	}
	return err
}

func (g *Guard) refusal(cost int64) error {
	const cure = "appends resume once there is room: delete or truncate a topic, lower its retention, or "
	if g.byLimit {
		return fault.New(fault.DiskFull, "the data directory is full: it counts %s of its limit of %s, keeps a reserve of %s, and this write needs %s; "+cure+"raise --max-disk",
			roundSize(g.stats.UsedBytes), roundSize(g.opts.LimitBytes), roundSize(g.reserveBytes), roundSize(cost))
	}
	return fault.New(fault.DiskFull, "the disk is full: %s is free, disk.reserve.bytes keeps %s, and this write needs %s; "+cure+"free some space",
		roundSize(g.stats.FreeBytes), roundSize(g.reserveBytes), roundSize(cost))
}

func roundSize(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// Check measures the disk, which others may fill or free too. Call it about once a second.
// It reports whether a write has drawn on the reserve file since the last call.
func (g *Guard) Check() (drawn bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().After(g.restUntil) {
		g.measure()
	}
	return g.reserve.drawn.Swap(false)
}

// measure finds how much room there is, refills the reserve file from it, and sets the budget.
func (g *Guard) measure() {
	began := time.Now()
	// Bytes move from pending to a buffer to a file, so in this order they are not missed.
	owed := g.pending.Load()*writeFactor + g.opts.Buffered()
	onDisk, underLimit := int64(math.MaxInt64), int64(math.MaxInt64)
	if space, err := g.opts.FS.Space(g.opts.Dir); err == nil && space.TotalBytes > 0 {
		g.stats.TotalBytes, g.stats.FreeBytes = space.TotalBytes, space.FreeBytes
		onDisk = space.FreeBytes - g.reserveBytes
	}
	if g.opts.LimitBytes > 0 {
		if used, err := g.usedBytes(); err == nil {
			g.stats.UsedBytes = used
		}
		underLimit = g.opts.LimitBytes - g.stats.UsedBytes - g.reserveBytes
	}
	g.roomBytes, g.byLimit = min(onDisk, underLimit)-owed, underLimit < onDisk
	g.restUntil = time.Now().Add(measuringShare * time.Since(began))

	wanted := min(g.reserveBytes, reserveFileBytesFirst+writeFactor*g.admitted.Load())
	if onDisk < plentyBytes {
		g.roomBytes -= g.reserve.grow(wanted, g.roomBytes)
	}
	budget := g.roomBytes / 2 // Indexes, IDs and the queue to the journal take some too.
	if wanted < g.reserveBytes {
		budget = min(budget, wanted)
	}
	g.budget.Store(budget)

	if g.roomBytes <= max(g.reserveBytes/2, g.refusedCost) {
		return
	}
	g.refusedCost = 0
	g.graceUsed.Store(0)
	if g.announced && time.Since(g.refused) > calmAfter {
		g.announced = false
		g.opts.Log.Info("there is room for appends again")
	}
}

// usedBytes counts the journal at its largest, since it grows while appends are refused too.
func (g *Guard) usedBytes() (int64, error) {
	var inJournal, elsewhere int64
	for _, name := range dataDirs {
		total := &elsewhere
		if name == journal.DirName {
			total = &inJournal
		}
		err := vfs.Walk(g.opts.FS, filepath.Join(g.opts.Dir, name), func(_ string, size int64) error {
			*total += size
			return nil
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	// Beside its cap, it has a file in use and a spare.
	largest := g.opts.Settings.JournalBytesMax * 9 / 8
	return elsewhere + max(inJournal, largest) + g.reserve.bytes(), nil
}

// Stats returns the last measurement.
func (g *Guard) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	st := g.stats
	st.LimitBytes, st.ReserveBytes, st.ReserveFileBytes = g.opts.LimitBytes, g.reserveBytes, g.reserve.bytes()
	st.RoomBytes, st.Full = g.roomBytes, g.refusedCost > 0 || g.roomBytes < 0
	return st
}
